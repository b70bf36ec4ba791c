"""The GPU's code: Triton kernels, and the engine, lookup and classifier that run them.

Under `TRITON_INTERPRET=1` all of it also runs, slowly, on CPU tensors.
"""
