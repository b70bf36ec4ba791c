"""What every CPU kernel builds on: compilation, vector instructions, threads, Arrow buffers."""

# These are here so that a module can read them without importing NumPy or Numba.
MAX_THREADS = 1024
FLOAT_LANES = 8  # The floats in a vector of `instructions.py`.
INTEGER_LANES = 16  # The integers in a vector of `integer_instructions.py`.
