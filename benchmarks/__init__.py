"""Accuracy and speed beside the peers. Run `make bench`.

`parts/` measures, on the data of `sets/`, beside the programs of `peers/`. A run stores its figures
in `results/`, and `render/` makes the docs' tables and plots from them.

A part holds a figure against one of two kinds of mark. A target is a goal, and all are in
`targets.py`: a miss is only reported. A check stands in its part, and the product has already met
it: a miss means that something got worse, and fails the run.
"""
