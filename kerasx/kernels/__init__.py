"""The hot operations, one folder each.

A folder holds the contract, a `reference` that reads like the formula, and faster implementations.
Its `__init__` lists them, fastest first, and `dispatch.Kernel` runs the first that takes the input.
"""
