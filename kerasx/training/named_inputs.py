"""Names the parts of a Keras batch, and checks them against a model's input specs."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base.tensors import cast, dtype_of, shape_text
from kerasx.checks import Checks
from kerasx.inputs.reader import sizes_at_run_time
from kerasx.structures.specs import TensorSpec, kind_of, require_structure

NamedBatch: TypeAlias = dict[str, Tensor]


def read_named_batch(
    x: Any, y: Any, sample_weight: Any, specs: Mapping[str, TensorSpec], checks: Checks
) -> NamedBatch:
    """Dicts name their parts. The other parts take the remaining names in order."""
    batch: NamedBatch = {} if sample_weight is None else {"sample_weight": sample_weight}
    unnamed: list[Tensor] = []
    for part in (x, y):
        if isinstance(part, Mapping):
            if twice := batch.keys() & part.keys():
                raise checks.error(f"the batch holds {min(twice)!r} twice.")
            batch.update(part)
        elif part is not None:
            unnamed += part if isinstance(part, list | tuple) else [part]
    free = [name for name in specs if name not in batch]
    if len(unnamed) > len(free):
        raise checks.error(
            f"got {len(batch) + len(unnamed)} inputs, but input_specs() declares {list(specs)}."
        )
    batch.update(zip(free, unnamed, strict=False))
    for name, spec in specs.items():
        given = batch.get(name)
        if isinstance(given, np.ndarray):  # from `train_on_batch` on torch, in Keras 3.12
            given = batch[name] = ops.convert_to_tensor(given)
        # Data loaders choose widths of their own, but a narrow integer would wrap.
        may_cast = spec.dtype in ("int32", "int64") or kind_of(spec.dtype) == "float"
        if may_cast and ops.is_tensor(given) and kind_of(dtype_of(given)) == kind_of(spec.dtype):
            batch[name] = cast(given, str(spec.dtype))
    require_structure(checks.owner, batch, specs)
    for name, spec in specs.items():
        if len(batch[name].shape) != len(spec.shape) + 1:
            raise checks.error(
                f"{name} has shape {shape_text(batch[name])}, but must have one batch axis before "
                f"{spec.shape}."
            )
        for axis, size in enumerate(spec.shape, 1):
            if size is not None and batch[name].shape[axis] is None:
                message = f"axis {axis} of {name} has size {{}}, but input_specs() says {size}."
                came = sizes_at_run_time(batch[name])[axis]
                checks.require(ops.equal(came, size), message, came)
    return dict(zip(batch, checks.enforce(tuple(batch.values())), strict=True))
