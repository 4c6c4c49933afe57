import numpy as np
import pytest
from hypothesis import find, given

from kerasx import testing


@pytest.mark.parametrize("form", testing.LABEL_FORMS)
def test_every_form_is_drawn_in_either_kind_of_score(form):
    pair = find(testing.label_pairs(forms=[form]), lambda pair: pair.options["from_logits"])
    assert pair.form == form
    assert pair.y_pred.size == pair.probabilities.size == pair.memberships.size


@given(testing.images((2, 5, 6, 3), max_val=255))
def test_images_stay_in_range(images):
    assert images.shape == (2, 5, 6, 3)
    assert 0 <= images.min() <= images.max() <= 255


def test_masks_reach_empty_and_full():
    assert not find(testing.masks((1, 2, 2)), lambda mask: True).any()
    assert find(testing.masks((1, 2, 2)), np.all).dtype == bool


@given(testing.padded_sequences(pad_token_id=2, sides=["left"], min_length=1))
def test_padding_is_where_the_mask_says(sequences):
    np.testing.assert_array_equal(sequences.token_ids != 2, sequences.mask)
    np.testing.assert_array_equal(np.sort(sequences.mask), sequences.mask)
    assert sequences.mask[:, -1].all()
