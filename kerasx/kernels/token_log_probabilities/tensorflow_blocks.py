"""TensorFlow's version of `blocks.over_blocks`. Without a loop, all blocks would run at once."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from kerasx.backend import Tensor, ops


def over_blocks(step: Callable[..., Any], carry: Any, tables: Sequence[Tensor], size: int) -> Any:
    # The short block runs first, and shows the dtypes of the parts.
    count = (tables[0].shape[0] - 1) // size
    carry, last = step(carry, count * size, [x[count * size :] for x in tables])
    if not count:
        return carry, last

    def turn(at: Tensor, before: Any, stacks: Any) -> Any:
        rows = [ops.read(x, at * size, size, 0) for x in tables]
        for part, table in zip(rows, tables, strict=True):
            part.set_shape([size, *table.shape[1:]])
        after, parts = step(before, at * size, rows)
        tf.nest.map_structure(lambda x, y: x.set_shape(y.shape), after, before)
        return at + 1, after, [x.write(at, part) for x, part in zip(stacks, parts, strict=True)]

    stacks = [tf.TensorArray(x.dtype, count, element_shape=[size, *x.shape[1:]]) for x in last]
    _, carry, stacks = tf.while_loop(
        lambda at, *_: at < count,
        turn,
        (tf.constant(0), carry, stacks),
        parallel_iterations=1,
        maximum_iterations=count,
    )
    return carry, [
        tf.concat([tf.reshape(stack.stack(), [count * size, *x.shape[1:]]), x], 0)
        for stack, x in zip(stacks, last, strict=True)
    ]
