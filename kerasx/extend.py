"""What a loss or metric of your own needs. kerasx's own objects are built on the same classes."""

from kerasx.classification.classwise_loss import ClasswiseLoss
from kerasx.classification.count_metric import CountMetric
from kerasx.classification.counts import Counts
from kerasx.classification.position_loss import PositionLoss
from kerasx.core.arithmetic import ratio
from kerasx.core.checks import Checks
from kerasx.core.function_forms import as_function
from kerasx.core.labels.batch import LabelOptions
from kerasx.core.labels.dense import DenseLabels, read_labels
from kerasx.core.loss import Loss, Term
from kerasx.core.metric import Metric
from kerasx.core.options import option

__all__ = [
    "Checks",
    "ClasswiseLoss",
    "CountMetric",
    "Counts",
    "DenseLabels",
    "LabelOptions",
    "Loss",
    "Metric",
    "PositionLoss",
    "Term",
    "as_function",
    "option",
    "ratio",
    "read_labels",
]
