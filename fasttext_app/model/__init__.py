"""A trained model's arrays, its predictions and its file."""
