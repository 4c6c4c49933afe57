"""Pictures of a model's results, one kind a file."""

from kerasx.plots.attention import plot_attention
from kerasx.plots.autocorrelation import plot_autocorrelation_time
from kerasx.plots.calibration import plot_calibration
from kerasx.plots.confusion import plot_confusion_matrix
from kerasx.plots.segmentation import plot_segmentation

__all__ = [
    "plot_attention",
    "plot_autocorrelation_time",
    "plot_calibration",
    "plot_confusion_matrix",
    "plot_segmentation",
]
