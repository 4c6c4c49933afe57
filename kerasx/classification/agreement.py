"""Scores of a whole confusion table."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.metric import Statistics
from kerasx.base.options import in_place_of, option, register
from kerasx.checks import Checks
from kerasx.classwise import scores
from kerasx.classwise.averaging import refuse_class_choice
from kerasx.classwise.count_metric import CountMetric, checked_counts, count_statistics
from kerasx.classwise.counts import Counts
from kerasx.inputs.decisions import checked_decisions
from kerasx.kernels.confusion import CountRequest, indexed


class TableMetric(CountMetric):
    """A score of a confusion table: one for all exclusive classes, or one per yes/no channel.

    With `average=None`, each of several exclusive classes is scored against the rest.
    """

    direction = "up"

    def _table_formula(self, table: Counts) -> Tensor:
        raise NotImplementedError

    def formula(self, counts: Counts) -> Tensor:
        return self._table_formula(scores.two_class_tables(counts))

    def _is_one_table(self, channels: int) -> bool:
        return channels > 1 and not self._scores_labels and self.average is not None

    @property
    def _is_mean_of_classes(self) -> bool:
        return super()._is_mean_of_classes and (self._scores_labels or self.average is None)

    @in_place_of("formula")
    def _scored_names(self, channels: int) -> tuple[Any, ...]:
        if self._is_one_table(channels):
            refuse_class_choice(
                self,
                self.average,
                "For a score per class, pass average=None; for yes/no labels, multilabel=True.",
            )
        return super()._scored_names(channels)

    @in_place_of("formula")
    def _with_truth_only(self, counts: Counts) -> Counts:
        is_one = self._is_one_table(counts.tp.shape[-1])
        return counts if is_one else super()._with_truth_only(counts)

    @in_place_of("formula")
    def _score_counts(self, counts: Counts) -> Tensor:
        if self._is_one_table(counts.tp.shape[-1]):
            return self._table_formula(counts)
        return super()._score_counts(counts)


@register
class BalancedAccuracy(TableMetric):
    """The mean recall of the classes that occur in the truth.

    A yes/no channel has two classes, so its score is the mean of sensitivity and specificity.

    With `average=None`, each class is scored against the rest in that way. Such a class or channel
    that is rightly absent everywhere scores 1, and is not left out.

    Examples:
        >>> float(kerasx.balanced_accuracy([1, 1, 0, 0], [0.9, 0.2, 0.1, 0.1]))
        0.75

    References:
        Brodersen et al., "The balanced accuracy and its posterior distribution", 2010.
    """

    def _table_formula(self, table: Counts) -> Tensor:
        return scores.mean_recall(table)

    def _occurs(self, counts: Counts) -> Tensor:
        # If the truth holds no yes, the score is the recall of the no class.
        return counts.total > 0


@register
class MatthewsCorrelation(TableMetric):
    """Matthews's correlation of truth and prediction, from -1 to 1; 0 if either is constant.

    For several mutually exclusive classes it is Gorodkin's generalisation.

    Examples:
        >>> round(float(kerasx.matthews_correlation([1, 1, 0, 0], [0.9, 0.2, 0.1, 0.1])), 4)
        0.5774

    References:
        Matthews, 1975; Gorodkin, 2004.
    """

    def _table_formula(self, table: Counts) -> Tensor:
        return scores.matthews(table)


@register
class CohenKappa(TableMetric):
    """Cohen's agreement beyond chance; 0 if chance alone would agree everywhere.

    Examples:
        >>> options = dict(sparse_y_pred=True, num_classes=3, weighting="quadratic")
        >>> round(float(kerasx.cohen_kappa([0, 1, 2, 2], [0, 2, 2, 1], **options)), 4)
        0.6364

    References:
        Cohen, "A coefficient of agreement for nominal scales", 1960.
    """

    weighting: str | None = option(
        None,
        doc='For ordered classes, `"linear"` or `"quadratic"`: a mistake costs the distance '
        "between the two ids, or its square. With None, all mistakes cost the same.",
        parser=parsers.one_of(None, "linear", "quadratic"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weighting and (self.per_sample or self._scores_labels or self.average is None):
            raise ValueError(
                f"{self._owner}: weighting needs one table of ordered classes, so it does not go "
                "with per_sample, multilabel or average=None."
            )

    def _table_formula(self, table: Counts) -> Tensor:
        return scores.kappa(table)

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        if not self.weighting:
            return super().measure(y_true, y_pred, sample_weight, checks)
        batch, cutoff = self._read(y_true, y_pred, sample_weight, checks)
        if batch.yes_no:
            return count_statistics(checked_counts(batch, CountRequest(cutoff), checks))
        # The counts per class do not say how far apart the two ids of a mistake are.
        labels = checked_decisions(batch, cutoff, checks).pooled()
        weighted, apart = (
            CountRequest(cutoff).is_weighted(batch),
            abs(labels.truth - labels.prediction),
        )
        statistics = count_statistics(indexed.count(labels, table=False, weighted=weighted))
        distances = indexed.count_by_id(labels, apart, labels.classes, weighted=weighted)
        return {**statistics, "distances": distances[0]}

    def score(self, totals: Statistics) -> Tensor:
        if "distances" not in totals:
            return super().score(totals)
        table = Counts(*ops.unstack(totals["counts"]))
        exponent = 1 if self.weighting == "linear" else 2
        return scores.weighted_kappa(table, totals["distances"], exponent)


@register
class HammingDistance(TableMetric):
    """The share of wrong decisions: of positions, or with `multilabel` of single entries.

    A label that is rightly absent everywhere counts as right decisions, and is not left out. With
    `average=None`, each of several mutually exclusive classes is scored against the rest.

    Examples:
        >>> y_true, y_pred = [[1, 0], [1, 1]], [[0.9, 0.2], [0.1, 0.7]]
        >>> float(kerasx.hamming_distance(y_true, y_pred, multilabel=True))
        0.25
    """

    direction = "down"

    def _table_formula(self, table: Counts) -> Tensor:
        return scores.error_rate(table)

    def _occurs(self, counts: Counts) -> Tensor:
        # A label that is correctly absent everywhere counts as that many correct decisions.
        return counts.total > 0


balanced_accuracy = as_function(BalancedAccuracy)
matthews_correlation = as_function(MatthewsCorrelation)
cohen_kappa = as_function(CohenKappa)
hamming_distance = as_function(HammingDistance)
