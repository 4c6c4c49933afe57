"""Labelled scans in memory: the held-out split, padding and training patches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

VOID = 255  # The label of pixels that count nowhere: unlabelled ones, and padding.


class DataError(Exception):
    """A fault in the user's files, told in one line."""


@dataclass(frozen=True)
class Scan:
    """A float32 `(H, W, channels)` image and its uint8 `(H, W)` class ids."""

    name: str
    image: np.ndarray
    labels: np.ndarray

    def padded(self, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the image and labels, grown with void to at least the given size."""
        rows, columns = self.labels.shape
        margins = [(0, max(height - rows, 0)), (0, max(width - columns, 0))]
        return (
            np.pad(self.image, [*margins, (0, 0)], mode="edge"),
            np.pad(self.labels, margins, constant_values=VOID),
        )


def split(scans: Sequence[Scan]) -> tuple[list[Scan], list[Scan]]:
    """Returns the training scans, and the middle fifth as the held-out block.

    Neighbouring slices are near copies, so a random split would flatter the score. For the same
    reason the scans on either side of the block are used for nothing.
    """
    size = max(len(scans) // 5, 1)
    gap = len(scans) // 25
    start = (len(scans) - size + 1) // 2
    stop = start + size
    return [*scans[: start - gap], *scans[stop + gap :]], list(scans[start:stop])


def largest_size(scans: Sequence[Scan], multiple: int = 1) -> tuple[int, int]:
    """Returns the smallest height and width, divisible by `multiple`, that hold every scan."""
    height, width = np.max([scan.labels.shape for scan in scans], axis=0).tolist()
    return height + -height % multiple, width + -width % multiple


def random_patches(
    scans: Sequence[Scan], *, side: int, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns square patches and their labels, so that a step costs the same on any scan size."""
    rng = np.random.default_rng(seed)
    classes = [np.setdiff1d(scan.labels, [VOID]) for scan in scans]

    def patch(index: int) -> tuple[np.ndarray, np.ndarray]:
        scan = scans[index]
        # Covering a pixel of a random class shows small objects far more often than chance would.
        pixel = rng.choice(np.flatnonzero(scan.labels == rng.choice(classes[index])))
        position = np.array(np.unravel_index(pixel, scan.labels.shape))
        last_corner = np.maximum(np.array(scan.labels.shape) - side, 0)
        top, left = np.clip(position - rng.integers(side, size=2), 0, last_corner)
        window = np.s_[top : top + side, left : left + side]
        return Scan(scan.name, scan.image[window], scan.labels[window]).padded(side, side)

    images, labels = zip(*map(patch, rng.integers(len(scans), size=count)), strict=True)
    return np.stack(images), np.stack(labels)
