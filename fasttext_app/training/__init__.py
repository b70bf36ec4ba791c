"""From a corpus to a model: the defaults, the one loop, and what is kept afterwards."""
