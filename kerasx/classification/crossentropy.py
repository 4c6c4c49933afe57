"""Weighted cross-entropy, of mutually exclusive classes and of yes/no labels."""

import functools
from typing import Any

from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term, scaled
from kerasx.base.options import option, register
from kerasx.checks import Checks
from kerasx.classwise.loss import checked_sums, entropy_term, valid_sample_weights
from kerasx.classwise.position_loss import (
    channel_weights,
    class_weights_option,
    positive_weight_option,
)
from kerasx.inputs.batch import Batch
from kerasx.inputs.labels import LabelOptions, read_batch
from kerasx.kernels.softmax_sums import Entropy, Sums, SumsRequest

normalize_option = functools.partial(
    option,
    "positions",
    doc='Divide the cross-entropy by the number of valid `"positions"`, or by their `"weights"` '
    "(class, position and sample weights together), as torch does. None gives each sample's sum.",
    parser=parsers.one_of("positions", "weights", None),
)
label_smoothing_option = functools.partial(
    option,
    0.0,
    doc="The share of each true row that is spread over all classes whose logit is not `-inf`; "
    "yes/no labels move towards 0.5. A position keeps the class weight of its label.",
    parser=parsers.fraction,
)


def entropy_options(loss: Any, classes: int, yes_no: bool) -> Entropy:
    """The kernel's options, from a loss's `label_smoothing` and `class_weights`."""
    if loss.class_weights is None:
        return Entropy(loss.label_smoothing)
    return Entropy(loss.label_smoothing, *channel_weights(loss, classes, yes_no))


def crossentropy_term(batch: Batch, sums: Sums, normalize: str | None) -> Term:
    weights = valid_sample_weights(batch, sums.valid)
    term = entropy_term(sums, batch.positions, weights, normalize)
    # The kernel averages yes/no channels.
    return scaled(term, batch.classes) if normalize is None and batch.yes_no else term


class Crossentropy(LabelOptions, Loss):
    """Categorical or binary cross-entropy, whichever the labels call for."""

    class_weights: Any = class_weights_option(kw_only=False)
    normalize: str | None = normalize_option()
    label_smoothing: float = label_smoothing_option()

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        batch = read_batch(self, y_true, y_pred, sample_weight, checks, normalized=True)
        request = SumsRequest(overlap=False, entropy=self._entropy(batch.classes, batch.yes_no))
        return [crossentropy_term(batch, checked_sums(batch, request, checks), self.normalize)]

    def _entropy(self, classes: int, yes_no: bool) -> Entropy:
        return entropy_options(self, classes, yes_no)


@register
class WeightedCategoricalCrossentropy(Crossentropy):
    """Each position's cross-entropy, times the sum over classes of `y_true * class_weights`.

    Examples:
        >>> loss = kerasx.WeightedCategoricalCrossentropy([1, 3])
        >>> round(float(loss([0, 1], [[0.5, 0.5], [0.5, 0.5]])), 4)
        1.3863
    """


@register
class WeightedBinaryCrossentropy(Crossentropy):
    """Cross-entropy of yes/no channels, each entry times the weight of its label.

    It is the mean over all valid entries. Several channels are always independent labels.

    Examples:
        >>> loss = kerasx.WeightedBinaryCrossentropy([1, 3])
        >>> round(float(loss([0, 1], [0.5, 0.5])), 4)
        1.3863
    """

    multilabel: bool = option(True)
    positive_weight: Any = positive_weight_option()

    def _entropy(self, classes: int, yes_no: bool) -> Entropy:
        checks = Checks(self._owner)
        if not yes_no:
            raise checks.error(
                f"with multilabel=False, y_pred must have one channel, but has {classes}. "
                "For mutually exclusive classes, use WeightedCategoricalCrossentropy."
            )
        if self.positive_weight is None:
            return super()._entropy(classes, yes_no)
        return Entropy(self.label_smoothing, *channel_weights(self, classes, yes_no))


weighted_categorical_crossentropy = as_function(WeightedCategoricalCrossentropy)
weighted_binary_crossentropy = as_function(WeightedBinaryCrossentropy)
