import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage import measure

import kerasx


@given(arrays("uint8", (3, 4, 5), elements=st.integers(0, 2), fill=st.nothing()), st.integers(1, 3))
def test_both_equal_scikit_image(ids, connectivity):
    objects = measure.label(ids, connectivity=connectivity)
    sizes = np.bincount(objects.ravel())[objects]
    options = {"connectivity": connectivity, "spacing": (2, 1, 0.25)}
    assert (kerasx.remove_small_components(ids, 1.5, **options) == ids * (sizes >= 3)).all()
    largest = kerasx.keep_largest_component(ids, **options)
    assert largest.dtype == ids.dtype
    for class_id in set(ids.ravel()) - {0}:
        assert len(set(objects[largest == class_id])) == 1
        assert (largest == class_id).sum() == sizes[ids == class_id].max()


def test_a_batch_and_chosen_classes():
    ids = np.array([[1, 0, 1, 1, 2, 0, 2, 2], [1, 0, 0, 0, 0, 0, 0, 0]])
    found = kerasx.keep_largest_component(ids, axes=1, target_class_ids=[1])
    assert found.tolist() == [[0, 0, 1, 1, 2, 0, 2, 2], ids[1].tolist()]
    assert ids[0, 0] == 1


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="argmax or a threshold"):
        kerasx.keep_largest_component([0.2, 0.9])
    with pytest.raises(ValueError, match="must be one of 1, 2, 4, 8"):
        kerasx.keep_largest_component(np.eye(3), connectivity=26)
