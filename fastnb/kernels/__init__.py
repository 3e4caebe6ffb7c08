"""The Numba kernels, with one package for each stage.

    mbox -> mime or records -> html -> text -> counts -> rules or multiclass -> output

Kernels never allocate, raise or hold the GIL. `entry_points` exports those that Python calls. `abi`
has the definitions that both sides share, and is the only package that a process imports once the
kernels are compiled.
"""
