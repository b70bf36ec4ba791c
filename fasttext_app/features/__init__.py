"""Text to ids, and ids to weighted table rows."""
