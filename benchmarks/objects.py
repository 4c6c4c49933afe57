"""Point matching against a dense assignment, and panoptic quality against torchmetrics."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import BACKEND, Peer, Race, metric_step, tensor
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import kerasx

CUTOFF = 3


def _points(count: int) -> tuple[Any, Any]:
    """One per 100 square pixels. Nine in ten are found, about a pixel off; the rest are false."""
    random = np.random.default_rng(0)
    true, false = random.uniform(0, 10 * count**0.5, (2, count, 2))
    found = true + random.normal(size=true.shape)
    return true, random.permutation(np.where(random.random((count, 1)) < 0.9, found, false))


def _dense_assignment(true: Any, predicted: Any) -> Any:
    distances = cdist(true, predicted)
    distances[distances > CUTOFF] = CUTOFF * len(true)
    pairs = linear_sum_assignment(distances)
    return np.stack(pairs, axis=1)[distances[pairs] <= CUTOFF]


def point_matching() -> Iterator[Race]:
    """No backend takes part, so it runs with one. A dense matrix of 100,000 would take 80 GB."""
    if BACKEND != "torch":
        return
    few, many = _points(4000), _points(100_000)
    yield Race(
        "`match_points`, 4,000 points",
        lambda: kerasx.match_points(*few, CUTOFF),
        [Peer("SciPy `linear_sum_assignment`", lambda: _dense_assignment(*few))],
        tolerance=0,
        backend="NumPy",
    )
    yield Race(
        "`match_points`, 100,000 points",
        lambda: kerasx.match_points(*many, CUTOFF),
        [
            Peer(
                "SciPy's nearest neighbours, not one to one", lambda: KDTree(many[0]).query(many[1])
            )
        ],
        tolerance=None,
        backend="NumPy",
    )


def _cells(centres: Any, side: int) -> Any:
    """Discs of radius 10, cut where they touch."""
    pixels = np.indices((side, side)).transpose(1, 2, 0)
    distances, nearest = KDTree(centres).query(pixels)
    return np.where(distances < 10, nearest + 1, 0).astype("int32")


def panoptic_quality() -> Iterator[Race]:
    if BACKEND != "torch":
        return
    from torchmetrics.detection import PanopticQuality

    random = np.random.default_rng(0)
    centres = random.uniform(0, 256, (4, 100, 2))
    truth, prediction = (
        np.stack([_cells(image, 256) for image in batch])
        for batch in (centres, centres + random.normal(0, 2, centres.shape))
    )
    ours, theirs = kerasx.PanopticQuality(), PanopticQuality({1}, {0}, return_per_class=True)
    pairs = [tensor(np.stack([ids > 0, ids], axis=-1)) for ids in (prediction, truth)]
    peer = Peer(
        "torchmetrics", lambda: theirs.update(*pairs), None, lambda _: theirs.compute()[0, 0]
    )
    yield Race(
        "`PanopticQuality`, 4x256x256, 100 objects each",
        metric_step(ours, truth, prediction),
        [peer],
        comparable=lambda _: ours.result(),
        least_calls=3,
    )


BENCHMARKS = (point_matching, panoptic_quality)
