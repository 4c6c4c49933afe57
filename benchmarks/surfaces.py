"""Work on whole volumes: surface distances, lesion-wise scores, and prediction by tiles."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
from harness import BACKEND, Peer, Race, compiled, tensor
from scipy import ndimage

import kerasx

SPACING = (1.5, 1.0, 1.0)


def _organ(shape: tuple[int, ...], seed: int) -> Any:
    """An ellipsoid of 0.6 times the scan's sides, with a bumpy surface."""
    bumps = np.random.default_rng(seed).normal(size=(8, 8, 8))
    bumps = ndimage.zoom(bumps, np.divide(shape, 8), order=1)
    axes = np.ogrid[tuple(slice(-1, 1, size * 1j) for size in shape)]
    return np.sqrt(sum(axis**2 for axis in axes)) < 0.6 + 0.03 * bumps


def hausdorff() -> Iterator[Race]:
    import monai.metrics
    import surface_distance
    import torch

    masks = [_organ((160, 192, 160), seed) for seed in (0, 1)]
    ours = compiled(
        lambda *batch: kerasx.hausdorff_distance(*batch, percentile=95, spacing=SPACING),
        *(tensor(mask[None, ..., None].astype("float32")) for mask in masks),
    )
    planes = [torch.tensor(mask[None, None]) for mask in masks]

    def by_monai() -> Any:
        options = {"include_background": True, "percentile": 95, "spacing": SPACING}
        return monai.metrics.compute_hausdorff_distance(*planes, **options).numpy()

    def by_surface_distance() -> Any:
        found = surface_distance.compute_surface_distances(*masks, SPACING)
        return surface_distance.compute_robust_hausdorff(found, 95)

    peers = [
        Peer("MONAI", by_monai, 3),
        # It measures between surface elements, and weighs them by area.
        Peer("surface-distance", by_surface_distance, 10, tolerance=0.1),
    ]
    yield Race("HD95, 160x192x160", ours, peers)
    by_area = compiled(
        lambda *x: kerasx.hausdorff_distance(*x, percentile=95, spacing=SPACING, surface="area"),
        *(tensor(mask[None, ..., None].astype("float32")) for mask in masks),
    )
    peer = Peer("surface-distance", by_surface_distance, 5)
    yield Race("HD95 by area, 160x192x160", by_area, [peer], least_calls=3)


def lesions() -> Iterator[Race]:
    random, truth = np.random.default_rng(0), np.zeros((240, 240, 155), bool)
    for place in random.choice(10 * 10 * 6, 100, replace=False):
        corner = 24 * np.array(np.unravel_index(place, (10, 10, 6))) + 4
        truth[tuple(slice(at, at + 14) for at in corner)] = _organ((14, 14, 14), place)
    masks = truth, np.roll(truth, (1, 2), (0, 1))
    batch = [tensor(mask[None, ..., None]) for mask in masks]
    yardstick = Peer("one `scipy.ndimage.label`", lambda: ndimage.label(truth, np.ones((3, 3, 3))))
    for function in kerasx.lesion_wise_dice, kerasx.lesion_wise_hausdorff_distance:
        work = f"`{function.__name__}`, 100 lesions in 240x240x155"
        yield Race(work, compiled(function, *batch), [yardstick], None, least_calls=3, seconds=0)


def lesions_with_one_partner() -> Iterator[Race]:
    def scoring(repeats: int) -> Any:
        truth = np.tile(np.pad(np.ones((4, 4, 4), bool), 4), (repeats,) * 3)[None, ..., None]
        batch = tensor(truth), tensor(np.ones_like(truth))
        return compiled(kerasx.lesion_wise_hausdorff_distance, *batch)

    work = "`lesion_wise_hausdorff_distance`, 729 lesions in 108x108x108, all predicted"
    yardstick = Peer("a 27th of that volume", scoring(3))
    yield Race(work, scoring(9), [yardstick], None, least_calls=3, seconds=0)


def tiles() -> Iterator[Race]:
    if BACKEND != "torch":
        return
    import torch
    from monai.inferers import sliding_window_inference

    for size, tile, classes in ((1024, 1024), 128, 4), ((96, 128, 128), 64, 14):
        rank = len(size)
        convolution = getattr(keras.layers, f"Conv{rank}D")
        first = {"padding": "same", "data_format": "channels_first"}
        layers = [convolution(8, 3, activation="relu", **first), convolution(classes, 1, **first)]
        model = keras.Sequential([keras.Input((1, *[tile] * rank)), *layers])
        x = np.random.default_rng(0).random((1, 1, *size), "float32")
        by_monai = torch.no_grad()(sliding_window_inference)
        theirs = partial(by_monai, torch.tensor(x), tile, 4, model, 0.5, "gaussian")
        ours = partial(kerasx.predict_tiled, model, x, tile, channel_axis=1, verbose=False)
        work = f"`predict_tiled`, {'x'.join(map(str, size))}, {classes} classes"
        yield Race(work, ours, [Peer("MONAI, same network", theirs, 1)], least_calls=5)


def hausdorff_of_a_large_scan() -> Iterator[Race]:
    organs = [_organ((128, 128, 150), seed) for seed in range(15)]

    def scan(first: int) -> Any:
        ids = np.zeros((1, 512, 512, 300), "int32")
        for class_id in range(1, 14):
            row, column = divmod(class_id, 4)
            depth = 150 * (class_id % 2)
            place = np.s_[128 * row :, 128 * column :, depth:]
            ids[0][place][:128, :128, :150][organs[first + class_id]] = class_id
        return tensor(ids)

    options = {"sparse_y_pred": True, "num_classes": 14}
    scans = scan(0), scan(1)
    ours = compiled(lambda *x: kerasx.hausdorff_distance(*x, percentile=95, **options), *scans)
    yardstick = Peer("`dice_score`", compiled(lambda *x: kerasx.dice_score(*x, **options), *scans))
    yield Race("HD95, 512x512x300 ids of 14 classes", ours, [yardstick], None, least_calls=1)


BENCHMARKS = (hausdorff, hausdorff_of_a_large_scan, lesions, lesions_with_one_partner, tiles)
