"""Truth and prediction as one map per scored class, for losses that need more than their sums."""

import dataclasses

from kerasx.backend import Tensor, ops
from kerasx.base.tensors import both
from kerasx.classwise.averaging import Selection, select_classes
from kerasx.inputs.batch import Labels, dense_probabilities, dense_truth


def as_probabilities(labels: Labels) -> Labels:
    return dataclasses.replace(labels, prediction=dense_probabilities(labels), from_logits=False)


def as_channels(labels: Labels, selection: Selection) -> Labels:
    """Turns flat labels into a yes/no channel per selected class. Apply any softmax first."""

    def selected(x: Tensor | None) -> Tensor | None:
        return x if x is None or x.shape[-1] == 1 else select_classes(x, selection)

    return dataclasses.replace(
        labels,
        truth=select_classes(dense_truth(labels), selection),
        prediction=select_classes(labels.prediction, selection),
        valid=selected(labels.valid),
        weights=selected(labels.weights),
        classes=len(selection.channels),
        yes_no=True,
    )


def labelled_channels(labels: Labels) -> Tensor | None:
    """(samples, channels): whether a channel has an entry that counts. None if all are alike."""
    if labels.valid is None or labels.valid.shape[-1] == 1:
        return None
    return ops.any(both(labels.valid, labels.weights != 0), axis=1)
