"""A model in another format, or in fewer bytes."""
