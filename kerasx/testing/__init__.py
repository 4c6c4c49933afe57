"""Hypothesis strategies, and checks that hold any loss, metric or layer to kerasx's promises."""

from kerasx.testing.layer_checks import LAYER_CHECKS, check_layer
from kerasx.testing.loss_checks import LOSS_CHECKS, check_loss
from kerasx.testing.metric_checks import METRIC_CHECKS, check_metric
from kerasx.testing.strategies import (
    LABEL_FORMS,
    LabelPair,
    PaddedSequences,
    images,
    label_pairs,
    masks,
    padded_sequences,
)

__all__ = [
    "LABEL_FORMS",
    "LAYER_CHECKS",
    "LOSS_CHECKS",
    "METRIC_CHECKS",
    "LabelPair",
    "PaddedSequences",
    "check_layer",
    "check_loss",
    "check_metric",
    "images",
    "label_pairs",
    "masks",
    "padded_sequences",
]
