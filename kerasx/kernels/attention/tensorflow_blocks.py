"""TensorFlow's version of `blocks.map_blocks`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from kerasx.backend import Tensor, backend


def map_blocks(
    functions: Sequence[Callable[[dict[str, Tensor]], Tensor]],
    blocks: dict[str, Tensor],
    shared: dict[str, Tensor],
    dtype: str,
) -> Tensor:
    if not (backend.is_recorded() or backend.is_fused()):
        return _map_by_joining(lambda block: _chosen(functions, {**block, **shared}), blocks)
    inputs = {**blocks, **shared}
    floats = [name for name, x in inputs.items() if x.dtype.is_floating]

    def forward(*values: Tensor) -> Any:
        parts = {**inputs, **dict(zip(floats, values, strict=True))}
        sliced, whole = ({name: parts[name] for name in names} for names in (blocks, shared))

        def backward(upstream: Tensor) -> list[Tensor]:
            gradients = _gradients_by_block(functions, sliced, whole, floats, upstream)
            return [gradients[name] for name in floats]

        outputs = tf.map_fn(
            lambda block: _chosen(functions, {**block, **whole}),
            sliced,
            parallel_iterations=1,
            fn_output_signature=tf.as_dtype(dtype),
        )
        return outputs, backward

    return tf.custom_gradient(forward)(*(inputs[name] for name in floats))


def _chosen(
    functions: Sequence[Callable[..., Any]], parts: dict[str, Tensor], first: int = 0
) -> Any:
    """Calls the function that `parts` chooses. LiteRT has no `tf.switch_case`."""
    if first == len(functions) - 1:
        return functions[first](dict(parts))
    return tf.cond(
        tf.equal(parts["choice"], first),
        lambda: functions[first](dict(parts)),
        lambda: _chosen(functions, parts, first + 1),
    )


def _map_by_joining(
    function: Callable[[dict[str, Tensor]], Tensor], blocks: dict[str, Tensor]
) -> Tensor:
    """`tf.map_fn` keeps a list of tensors, for which LiteRT would need the Flex delegate."""

    def result(index: Tensor) -> Tensor:
        return tf.expand_dims(
            function({name: tf.gather(x, index) for name, x in blocks.items()}), 0
        )

    leading, first = next(iter(blocks.values())), result(0)
    _, joined = tf.while_loop(
        lambda index, _: index < tf.shape(leading)[0],
        lambda index, joined: (index + 1, tf.concat([joined, result(index)], 0)),
        (1, first),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, *first.shape[1:]])),
        parallel_iterations=1,
    )
    joined.set_shape([leading.shape[0], *first.shape[1:]])
    return joined


def _gradients_by_block(
    functions: Sequence[Callable[[dict[str, Tensor]], Tensor]],
    blocks: dict[str, Tensor],
    shared: dict[str, Tensor],
    names: Sequence[str],
    upstream: Tensor,
) -> dict[str, Tensor]:
    """TensorFlow's own gradient of a loop would keep every iteration's intermediate values."""
    upstream = tf.convert_to_tensor(upstream)
    count = tf.shape(upstream)[0]

    def gradients_of(function: Any, slope: Tensor, parts: dict[str, Tensor]) -> Any:
        watched = {name: parts[name] for name in names}
        with tf.GradientTape() as tape:
            tape.watch(watched)
            output = function(parts)
        return {
            k: tf.convert_to_tensor(x) for k, x in tape.gradient(output, watched, slope).items()
        }

    def step(index: Tensor, stacks: dict[str, Tensor], sums: dict[str, Tensor]) -> Any:
        parts = {**{name: tf.gather(x, index) for name, x in blocks.items()}, **shared}
        slope = tf.gather(upstream, index)
        found = _chosen([functools.partial(gradients_of, x, slope) for x in functions], parts)
        stacks = {name: stack.write(index, found[name]) for name, stack in stacks.items()}
        sums = {name: tf.ensure_shape(x + found[name], x.shape) for name, x in sums.items()}
        return index + 1, stacks, sums

    stacks = {name: tf.TensorArray(x.dtype, count) for name, x in blocks.items() if name in names}
    sums = {name: tf.zeros_like(x) for name, x in shared.items() if name in names}
    _, stacks, sums = tf.while_loop(
        lambda index, *_: index < count, step, (0, stacks, sums), parallel_iterations=1
    )
    return {**sums, **{name: stack.stack() for name, stack in stacks.items()}}
