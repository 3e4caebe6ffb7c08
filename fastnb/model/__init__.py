"""The in-memory model and its operations: the Python side of the kernels.

`state` combines a count table (`tables`) and the class totals (`totals`) into a `Model`.
`tokenising`, `scoring` and `explaining` process messages. `changes` defines every modification,
following the rules in `ledger`, and a store applies the resulting `plans`.
"""
