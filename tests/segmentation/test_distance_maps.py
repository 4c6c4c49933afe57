import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt
from support import close

import kerasx


@settings(max_examples=6)
@given(st.integers(0, 1000), st.lists(st.floats(0.125, 5), min_size=3, max_size=3))
def test_matches_scipy(seed, spacing):
    mask = np.random.default_rng(seed).random((5, 9, 7)) > 0.05
    mask[0, 0, 0] = False
    close(kerasx.distance_transform(mask, spacing), distance_transform_edt(mask, spacing))


def test_other_axes_are_independent():
    masks = np.random.default_rng(0).random((5, 9, 7)) > 0.2
    expected = [distance_transform_edt(mask, (2, 1)) for mask in masks]
    close(kerasx.distance_transform(masks * 1, (1, 2), axes=(-1, 1)), expected)


def test_signed_distances():
    masks = [[0, 0, 1, 1, 1, 0, 0], [1] * 7, [0] * 7]
    expected = np.array([[2, 1, 0, -1, 0, 1, 2], [0] * 7, [0] * 7])
    close(kerasx.signed_distance_map(masks, axes=1), expected)
    close(kerasx.signed_distance_map(masks, 0.5, axes=1), expected / 2)
    close(kerasx.distance_transform(masks[1]), [np.inf] * 7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": [0, 0.5]}, "holds 0.5"),
        ({"mask": 1}, "scalar"),
        ({"mask": [0, 1], "spacing": (1, 1)}, "1 spatial axes"),
        ({"mask": [0, 1], "spacing": 0}, "above 0"),
        ({"mask": [0, 1], "axes": 1}, "at most 0"),
        ({"mask": [0, 1], "axes": (0, -1)}, "twice"),
    ],
)
def test_bad_use(arguments, message):
    with pytest.raises(ValueError, match=message):
        kerasx.distance_transform(**arguments)
