"""Work that trains many models: searching for settings, and looking for wrong labels."""
