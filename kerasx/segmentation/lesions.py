"""Finds the lesions of a true mask, and the predicted components that belong to each, in NumPy.

After a few passes that number the components, all work stays within the lesions' bounding boxes.
"""

from typing import NamedTuple

import numpy as np

from kerasx.segmentation.surface_search import Array
from kerasx.segmentation.tile_grid import Box


class Lesion(NamedTuple):
    """A true lesion. `partners` are the numbers of the predicted components that belong to it."""

    number: int
    size: int
    overlap: int
    partners: Array


class Lesions:
    """Both masks, cut into lesions and components as in the BraTS 2023 challenge."""

    def __init__(self, truth: Array, prediction: Array, dilation: int) -> None:
        from scipy import ndimage

        all_neighbours = np.ones((3,) * truth.ndim, bool)
        self._truth = truth
        self._grown, _ = ndimage.label(_dilated(truth, dilation), all_neighbours)
        self._components, self.component_count = ndimage.label(prediction, all_neighbours)
        self._component_sizes = np.bincount(self._components[prediction])
        self.true = [self._lesion(*x) for x in enumerate(_boxes(self._grown), 1)]

    def _lesion(self, number: int, box: Box) -> Lesion:
        within = self._grown[box] == number
        met, is_true = self._components[box][within], self._truth[box][within]
        overlap = np.count_nonzero(met[is_true])
        return Lesion(number, int(is_true.sum()), int(overlap), np.unique(met[met > 0]))

    @property
    def false_count(self) -> int:
        """The number of predicted components that belong to no lesion."""
        partners = {number for lesion in self.true for number in lesion.partners.tolist()}
        return int(self.component_count - len(partners))

    def dice(self, lesion: Lesion) -> float:
        predicted = self._component_sizes[lesion.partners].sum()
        return float(2 * lesion.overlap / (lesion.size + predicted))

    def numbered(self) -> tuple[Array, Array]:
        """The truth by its lesions' numbers, and the prediction by its components'."""
        return self._grown * self._truth, self._components


def _boxes(numbers: Array) -> list[Box]:
    from scipy import ndimage

    return list(ndimage.find_objects(numbers)) if numbers.size else []


def _dilated(mask: Array, steps: int) -> Array:
    """Each step adds the neighbours by a face or an edge."""
    from scipy import ndimage

    if not steps:
        return mask
    structure = ndimage.generate_binary_structure(mask.ndim, 2)
    numbers, _ = ndimage.label(mask, np.ones_like(structure))
    grown = np.zeros_like(mask)
    for number, tight in enumerate(_boxes(numbers), 1):
        box = tuple(slice(max(x.start - steps, 0), x.stop + steps) for x in tight)
        grown[box] |= ndimage.binary_dilation(numbers[box] == number, structure, steps)
    return grown
