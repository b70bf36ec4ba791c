"""What every CPU kernel builds on: compilation, vector instructions, threads, Arrow buffers."""

MAX_THREADS = 1024  # Here, so that `config.py` can read it without importing NumPy.
