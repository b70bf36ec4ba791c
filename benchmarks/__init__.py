"""Accuracy and speed beside the peers, against the project's targets. Run `make bench`."""
