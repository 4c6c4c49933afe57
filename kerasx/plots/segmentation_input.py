"""Reads the scans and masks of `plot_segmentation`, as arrays of (pictures, height, width)."""

from typing import Any, NamedTuple

import numpy as np

from kerasx.backend import ops
from kerasx.base import parsers
from kerasx.base.channel_axes import axis_at_rank
from kerasx.base.tensors import to_numpy
from kerasx.checks import Checks
from kerasx.inputs.decisions import DecisionOptions, read_decided
from kerasx.plots.figures import Array, read_names


class SegmentationOptions(DecisionOptions):
    _owner = "plot_segmentation"


class Maps(NamedTuple):
    """Arrays of shape (samples, height, width). Truth and prediction index `names`."""

    truth: Array
    prediction: Array
    ignored: Array
    names: list[str]
    finite: bool
    false: Array  # where something is predicted that is not there
    missed: Array  # the opposite; a wrong class is both


def take_slices(
    volumes: list[Array], slices: Any, slice_axis: Any, channel_axis: int | None, checks: Checks
) -> tuple[list[Array], list[str]]:
    """Turns batches of volumes into batches of their slices, and names each slice."""
    slice_axis = parsers.parse(checks.owner, "slice_axis", slice_axis, parsers.integer(0, 2))
    if any(x.ndim not in (4, 5) for x in volumes):
        raise checks.error(
            "slices needs batches of volumes; got the shapes "
            f"{', '.join(str(x.shape) for x in volumes)}. For one volume, pass volume[None]."
        )
    axes = [slice_axis + 1 + (x.ndim == 5 and channel_axis in (1, -4)) for x in volumes]
    depths = {x.shape[axis] for x, axis in zip(volumes, axes, strict=True)}
    if len(depths) > 1:
        raise checks.error(f"the volumes have different numbers of slices: {sorted(depths)}.")
    within = parsers.one_or_several(parsers.integer(-min(depths), min(depths) - 1))
    chosen = parsers.as_tuple(parsers.parse(checks.owner, "slices", slices, within))
    taken = [
        np.concatenate(list(np.moveaxis(x.take(chosen, axis), axis, 1)))
        for x, axis in zip(volumes, axes, strict=True)
    ]
    samples = [f"sample {n}, " for n in range(len(volumes[0]))] if len(volumes[0]) > 1 else [""]
    return taken, [f"{sample}slice {index}" for sample in samples for index in chosen]


def read_maps(
    options: DecisionOptions, y_true: Array, y_pred: Array, class_names: Any, checks: Checks
) -> Maps:
    labels = read_decided(options, y_true, y_pred, None, checks)
    if len(labels.position_shape) != 2:
        axis = axis_at_rank(options.channel_axis, y_pred.ndim)
        raise checks.error(
            f"y_pred must have a height and a width, but with channel_axis={axis} "
            f"a sample's positions have shape {labels.position_shape}. Choose slices of a volume "
            "with slices=, pass image[None] for a single image, or pass channel_axis=None if "
            "y_pred has no channel axis."
        )
    shape = (len(y_pred), *labels.position_shape)
    both = np.stack([to_numpy(labels.truth), to_numpy(labels.prediction)])
    if options.multilabel:
        true, predicted = both.reshape(2, *shape, -1)
        false, missed = (predicted & ~true).any(-1), (true & ~predicted).any(-1)
        names = read_names(class_names, labels.classes, checks)
        # The empty combination comes first even if no pixel has it, to take the dark colour.
        rows = np.insert(both.reshape(-1, labels.classes), 0, False, axis=0)
        combinations, ids = np.unique(rows, axis=0, return_inverse=True)
        names = [" + ".join(np.compress(row, names)) or "none" for row in combinations]
        both = ids.ravel()[1:]
    else:
        true, predicted = both.reshape(2, *shape)
        false, missed = ((true != predicted) & (x > 0) for x in (predicted, true))
        names = read_names(class_names, max(labels.classes, 2), checks)
    truth, prediction = both.astype(int).reshape(2, *shape)
    valid = np.ones(shape, bool) if labels.valid is None else to_numpy(labels.valid).all(axis=-1)
    finite = not np.isnan(to_numpy(checks.mark(ops.zeros(()))))
    return Maps(truth, prediction, ~valid.reshape(shape), names, finite, false, missed)


def read_scans(
    images: Array, shape: tuple[int, ...], channel_axis: int | None, window: Any, checks: Checks
) -> Array:
    """RGB pictures, each stretched between two percentiles. What is not finite is black."""
    window = parsers.parse(checks.owner, "window", window, parsers.interval)
    if window[0] < 0 or window[1] > 100:
        raise checks.error(f"window holds percentiles, from 0 to 100; got {window}.")
    scans = images[..., None] if images.ndim == 3 else np.moveaxis(images, channel_axis or -1, -1)
    if scans.shape[:-1] != shape:
        raise checks.error(
            f"images must have the labels' height and width, {shape[1:]}, with or without a "
            f"channel axis at {channel_axis or -1}; got samples of shape {images.shape[1:]}."
        )
    scans = np.where(np.isfinite(scans), scans.astype(np.float64), np.nan)
    if scans.shape[-1] != 3:
        scans = scans.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
    for scan in scans:
        known = scan[~np.isnan(scan)]
        if known.size:
            low, high = np.percentile(known, window, method="nearest")
            # A small object on a flat background may lie wholly outside the percentiles.
            low, high = (low, high) if low < high else (known.min(), known.max())
            scan[:] = ((scan - low) / (high - low or 1)).clip(0, 1)
    return np.nan_to_num(scans)
