"""The package's one `ops`: `keras.ops`, and the few operations that it lacks or does slowly.

`protocol.Backend` documents those. On torch, Keras's most common ones go straight to torch, since
Keras's conversions cost more than the operation on a small tensor.
"""

from typing import Any

import keras

from kerasx.backend import backend

barrier = backend.barrier
bounds = backend.bounds
constant = backend.constant
count_ids = backend.count_ids
cpu_barrier = backend.cpu_barrier
exact_matmul = backend.exact_matmul
gather_rows = backend.gather_rows
gather_slots = backend.gather_slots
highest = backend.highest
logits_behind = backend.logits_behind
lowest = backend.lowest
padded = backend.padded
pick = backend.pick
read = backend.read
scalars = backend.scalars
top_class = backend.top_class
transposed_copy = backend.transposed_copy
uniform = backend.uniform
write = backend.write


def __getattr__(name: str) -> Any:
    of_keras = getattr(keras.ops, name)
    globals()[name] = getattr(backend.shortcuts, name, of_keras)
    return globals()[name]
