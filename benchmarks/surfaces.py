"""The 95% Hausdorff distance of a volume, and the memory that a large scan needs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import Peer, Race, compiled, tensor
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


BENCHMARKS = (hausdorff, hausdorff_of_a_large_scan)
