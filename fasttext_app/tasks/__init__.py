"""What a model is asked to do: its targets, its task and its loss.

This file imports nothing, because `config.py` reads `losses.py` before NumPy is loaded.
"""
