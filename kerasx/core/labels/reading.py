"""The way in for every loss and metric that compares classes."""

from typing import Any

from kerasx.core.checks import Checks
from kerasx.core.labels.batch import Batch, LabelOptions, read_forms
from kerasx.core.labels.cleaning import Labels, checked_scores
from kerasx.core.labels.regions import as_regions


def read_batch(
    options: LabelOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    *,
    normalized: bool = False,
) -> Batch:
    """Truth and scores as a kernel takes them. `normalized` is as for `read_forms`."""
    batch = read_forms(options, y_true, y_pred, sample_weight, checks, normalized=normalized)
    return as_regions(batch, options, checks, decides=False) if options.regions else batch


def read_scores(
    options: LabelOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    *,
    normalized: bool = False,
) -> Labels:
    """Reads, cleans and checks labels and their scores, for objects that have no kernel."""
    batch = read_batch(options, y_true, y_pred, sample_weight, checks, normalized=normalized)
    return checked_scores(batch, checks)
