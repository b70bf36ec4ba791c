"""What every CPU kernel builds on: compilation, vector instructions, threads, Arrow buffers."""
