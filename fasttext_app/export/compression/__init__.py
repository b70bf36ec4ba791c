"""Making a trained model small, without its training data."""
