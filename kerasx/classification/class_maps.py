"""Truth and prediction as one map per scored class, for losses that need more than their sums."""

import dataclasses

from kerasx.classification.scores import select
from kerasx.core.labels.cleaning import Labels
from kerasx.core.labels.dense import dense_probabilities, dense_truth
from kerasx.core.labels.selection import Selection
from kerasx.runtime import Tensor, ops


def as_probabilities(labels: Labels) -> Labels:
    return dataclasses.replace(labels, prediction=dense_probabilities(labels), from_logits=False)


def as_channels(labels: Labels, selection: Selection) -> Labels:
    """Flat labels as a yes/no channel for each selected class. A softmax must come first."""

    def selected(x: Tensor | None) -> Tensor | None:
        return x if x is None or x.shape[-1] == 1 else select(x, selection)

    return dataclasses.replace(
        labels,
        truth=select(dense_truth(labels), selection),
        prediction=select(labels.prediction, selection),
        valid=selected(labels.valid),
        weights=selected(labels.weights),
        classes=len(selection.channels),
        yes_no=True,
    )


def labelled_channels(labels: Labels) -> Tensor | None:
    """(samples, channels): which have an entry that is not ignored. None if they all agree."""
    if labels.valid is None or labels.valid.shape[-1] == 1:
        return None
    return ops.any(labels.valid, axis=1)
