"""The GPU's code: Triton kernels, and the engine, lookup and classifier that run them.

Under `TRITON_INTERPRET=1` all of it also runs, slowly, on CPU tensors.

Sums are added in no fixed order, so one seed does not give one file, and a probability's last
digits may differ between runs. The interpreter cannot show races, so each shared write has a
comment that says why it is safe. Triton 3.6's interpreter needs a NumPy older than 2.4.

When something fails:

- If Triton is absent, a kernel fails its self-test or does not compile, or a graph cannot be
  captured, a warning says why and the reference does the work. That is the PyTorch engine for
  training, the CPU for scoring, and torch's `embedding_bag` for `lookup`.
- If the examples leave too little memory for the steps, they are sent a block at a time.
- A model that would take over four fifths of the free memory trains on the CPU, unless the user
  chose the device or the engine. If training still runs out, the error names the setting to lower.
- A fault in a running graph is an error, since the weights on the GPU are lost.

A model with compressed tables, fastText's stepped sigmoid, or the `hs` or `ns` loss is scored on
the CPU. `lookup` takes a contiguous table of float32, float16 or bfloat16 that is up to 8,192 wide,
and leaves others to `embedding_bag`.
"""
