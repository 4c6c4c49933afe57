"""One source position at a time, so that memory stays that of the mask without any fusion."""

from collections.abc import Sequence

from kerasx.backend import Tensor, backend, ops
from kerasx.kernels.distance_transform.reference import along_each_axis


def supports(targets: Tensor, axes: Sequence[int], spacing: Sequence[Tensor]) -> bool:
    return backend.on_cpu(targets) or not backend.is_fused()


@backend.compiled
def run(targets: Tensor, axes: Sequence[int], spacing: Sequence[Tensor]) -> Tensor:
    return along_each_axis(_lowest_parabola, targets, axes, spacing)


def _lowest_parabola(rows: Tensor, step: Tensor) -> Tensor:
    size = ops.shape(rows)[0]
    places = ops.arange(size, dtype="int32")[:, None, None]

    def lower(source: Tensor, lowest: Tensor) -> Tensor:
        gaps = ops.cast(places - source, "float32") * step
        return ops.minimum(lowest, rows[source] + gaps * gaps)

    return ops.fori_loop(0, size, lower, rows)
