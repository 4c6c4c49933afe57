"""Refuses a layer of a Functional model that would take padding for tokens."""

from typing import Any

import keras

from kerasx.backend import backend, private
from kerasx.checks import Checks
from kerasx.sequences.padded_axes import Axis, axis_of, misread_in_call, tokens_axis_of
from kerasx.sequences.padding_readers import is_in_trial, report_to_trial


def refuse_misread_padding(owner: str, arguments: dict[str, Any]) -> None:
    """Raises if a layer within an earlier block, or the enclosing one, takes padding for tokens.

    A mask that is given to the layer `owner` would not mend that.
    """
    if arguments.get("padding_mask") is False or is_in_trial() or private.is_replaying_graph():
        return
    symbols = [x for x in arguments.values() if isinstance(x, keras.KerasTensor)]
    found = (axis_of(x).misread for x in symbols)
    if misread := next(filter(None, found), None) if symbols else misread_in_call():
        raise Checks(owner).error(
            f"{misread} gets a padded sequence without its Keras mask, so padding would count as "
            "tokens. Operators such as + drop the mask. Pass padding_mask to that layer: in a "
            "layer of your own, take it from call(self, x, mask=None) and set supports_masking = "
            "True, or pass it in; in a nested model, give it an Input. If there is no padding "
            "there, pass padding_mask=False."
        )


def refuse_lost_mask(layer: Any, sequences: dict[str, Any], *, heeds_names: bool = True) -> None:
    """Raises if the `sequences`, of one length and by their roles, hold padding that none shows.

    Without `heeds_names`, only a Keras mask is a sign of padding, and not an input's name.
    """
    sequences = {role: x for role, x in sequences.items() if hasattr(x, "shape")}
    if is_in_trial():
        report_to_trial(layer, sequences.values())
        return
    if private.is_replaying_graph():
        return
    axes = {role: _axis_of(x) for role, x in sequences.items()}
    if any(axis.shows_padding for axis in axes.values()):
        return
    for role, axis in axes.items():
        if axis.masked_by:
            cause = (
                f"{role} had a Keras mask from '{axis.masked_by}', which '{axis.lost_at}' lost, so "
                "padding would count as tokens. Pass padding_mask, such as "
                "keras.ops.not_equal(token_ids, 0). Or keep the mask: operators such as + drop it, "
                "Keras's MultiHeadAttention takes it off its inputs, keras.layers.Add keeps it "
                "if all its inputs have one. A layer of your own must take mask in its call, pass "
                "it to each attention within, and set supports_masking = True; if it embeds the "
                "ids, it needs a compute_mask."
            )
        elif axis.named_mask and heeds_names:
            cause = (
                f"{role} came from layers that were given '{axis.named_mask}', but this one was "
                "not, so padding would count as tokens. Pass its mask as padding_mask here too."
            )
        else:
            continue
        raise Checks(layer._owner).error(
            f"{cause} If there is no padding here, pass padding_mask=False. To pass an argument, "
            "use a Functional model in place of a Sequential one."
        )


def _axis_of(x: Any) -> Axis:
    """Inside a custom layer `x` has no history, but that layer's inputs of the same length do."""
    if isinstance(x, keras.KerasTensor):
        return tokens_axis_of(x)
    if len(x.shape) not in (3, 4) or backend.mask_of(x) is not None:
        return Axis(object(), has_mask=True)
    axes = [axis_of(y) for y in private.enclosing_sequences(x.shape[1])]
    are_lost = all(axis.is_padded and not (axis.shows_padding or axis.is_mask) for axis in axes)
    return axes[0] if axes and are_lost else Axis(object())
