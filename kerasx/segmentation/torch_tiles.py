"""torch's versions of the functions in `tiles`."""

from typing import Any

import keras
import torch


def predict_batch(model: keras.Model, x: Any, filled: int) -> Any:
    if model.jit_compile:
        return model.predict_on_batch(x)
    # Nothing is compiled for a shape here, and Keras would copy each output once more.
    with torch.no_grad():
        outputs = model.predict_step((keras.ops.convert_to_tensor(x[:filled]),))
    return keras.tree.map_structure(lambda y: y.float().cpu().numpy(), outputs)


def add_product_on_host(total: Any, values: Any, factors: Any) -> None:
    values = values if values.flags.writeable and min(values.strides) >= 0 else values.copy()
    torch.from_numpy(total).addcmul_(torch.from_numpy(values), torch.from_numpy(factors))
