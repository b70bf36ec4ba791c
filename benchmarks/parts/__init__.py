"""What is measured. A part is a function of a `Bench`, and its docstring gives its method."""
