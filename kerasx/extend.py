"""What a loss or metric of your own needs. kerasx's own objects are built on the same classes."""

from kerasx.base.arithmetic import ratio
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.metric import Metric
from kerasx.base.moments import Moments, Observations
from kerasx.base.moments_metric import MomentsMetric
from kerasx.base.options import option
from kerasx.base.parsers import flag, number, one_of
from kerasx.base.row_store import Rows
from kerasx.base.rows_metric import RowsMetric
from kerasx.checks import Checks
from kerasx.classwise.count_metric import CountMetric
from kerasx.classwise.counts import Counts
from kerasx.classwise.loss import ClasswiseLoss
from kerasx.classwise.position_loss import PositionLoss
from kerasx.inputs.decisions import DecisionOptions, read_decisions
from kerasx.inputs.labels import DenseLabels, LabelOptions, read_labels
from kerasx.inputs.values import ValueOptions, Values, read_values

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
    "Moments",
    "MomentsMetric",
    "Observations",
    "PositionLoss",
    "Rows",
    "RowsMetric",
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
