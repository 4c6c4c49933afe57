"""The reference under `jax.jit`: in an eager call, it would store every pair."""

from collections.abc import Sequence

from kerasx.kernels.distance_transform import reference
from kerasx.runtime import Tensor
from kerasx.runtime.jax.execution import jitted


def supports(targets: Tensor, axes: Sequence[int], spacing: Sequence[Tensor]) -> bool:
    return True


def run(targets: Tensor, axes: Sequence[int], spacing: Sequence[Tensor]) -> Tensor:
    if all(isinstance(step, int | float) for step in spacing):
        return jitted(reference.run)(targets, axes=tuple(axes), spacing=tuple(spacing))
    return jitted(_with_steps)(targets, list(spacing), axes=tuple(axes))


def _with_steps(targets: Tensor, spacing: Sequence[Tensor], axes: Sequence[int]) -> Tensor:
    return reference.run(targets, axes, spacing)
