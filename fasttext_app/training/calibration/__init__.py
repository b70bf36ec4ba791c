"""Fitting probabilities and thresholds to the scores of held-out examples."""
