"""What a loss or metric of your own needs. kerasx's own objects are built on the same classes."""

from kerasx.classification.classwise_loss import ClasswiseLoss
from kerasx.classification.count_metric import CountMetric
from kerasx.classification.counts import Counts
from kerasx.classification.position_loss import PositionLoss
from kerasx.core.arithmetic import ratio
from kerasx.core.checks import Checks
from kerasx.core.function_forms import as_function
from kerasx.core.labels.batch import LabelOptions
from kerasx.core.labels.decisions import DecisionOptions
from kerasx.core.labels.dense import DenseLabels, read_labels
from kerasx.core.labels.dense_decisions import read_decisions
from kerasx.core.loss import Loss, Term
from kerasx.core.metric import Metric
from kerasx.core.options import option
from kerasx.core.parsers import flag, number, one_of
from kerasx.core.values import ValueOptions, Values, read_values

__all__ = [
    "Checks",
    "ClasswiseLoss",
    "CountMetric",
    "Counts",
    "DecisionOptions",
    "DenseLabels",
    "LabelOptions",
    "Loss",
    "Metric",
    "PositionLoss",
    "Term",
    "ValueOptions",
    "Values",
    "as_function",
    "flag",
    "number",
    "one_of",
    "option",
    "ratio",
    "read_decisions",
    "read_labels",
    "read_values",
]
