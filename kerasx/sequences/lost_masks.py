"""Refuses a layer of a Functional model that would take padding for tokens."""

from typing import Any

import keras

from kerasx.backend import backend, private
from kerasx.checks import Checks
from kerasx.sequences.padded_axes import Axis, axis_of


def refuse_lost_mask(owner: str, sequences: dict[str, Any], *, heeds_names: bool = True) -> None:
    """Raises if the `sequences`, of one length and by their roles, hold padding that none shows.

    Without `heeds_names`, only a Keras mask is a sign of padding, and not an input's name.
    """
    if private.is_replaying_graph():
        return
    axes = {role: _axis_of(x) for role, x in sequences.items() if hasattr(x, "shape")}
    if any(axis.shows_padding for axis in axes.values()):
        return
    for role, axis in axes.items():
        if axis.masked_by:
            cause = (
                f"{role} had a Keras mask from '{axis.masked_by}', which '{axis.lost_at}' lost, so "
                "padding would count as tokens. Pass padding_mask, such as "
                "keras.ops.not_equal(token_ids, 0). Or keep the mask: operators such as + drop it, "
                "Keras's MultiHeadAttention takes it off its inputs, keras.layers.Add keeps it "
                "if all its inputs have one, and a layer of your own needs supports_masking = "
                "True, or a compute_mask if it embeds the ids."
            )
        elif axis.named_mask and heeds_names:
            cause = (
                f"{role} came from layers that were given '{axis.named_mask}', but this one was "
                "not, so padding would count as tokens. Pass its mask as padding_mask here too."
            )
        else:
            continue
        raise Checks(owner).error(
            f"{cause} If there is no padding here, pass padding_mask=False. To pass an argument, "
            "use a Functional model in place of a Sequential one."
        )


def _axis_of(x: Any) -> Axis:
    """Inside a custom layer `x` has no history, but that layer's inputs of the same length do."""
    if isinstance(x, keras.KerasTensor):
        return axis_of(x)
    if len(x.shape) != 3 or backend.mask_of(x) is not None:
        return Axis(object(), has_mask=True)
    axes = [axis_of(y) for y in private.enclosing_sequences(x.shape[1])]
    are_lost = all(axis.is_padded and not (axis.shows_padding or axis.is_mask) for axis in axes)
    return axes[0] if axes and are_lost else Axis(object())
