"""A whole classifier as an ONNX graph, from a text's bytes to its probabilities."""
