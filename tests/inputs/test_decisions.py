import keras
import numpy as np
import pytest
from support import array, close

import kerasx

IDS = {"sparse_y_pred": True, "num_classes": 3}


def test_a_predicted_id_that_is_not_finite_gives_nan_unless_it_is_ignored():
    assert np.isnan(array(kerasx.f1_score([0, 1], [0, np.nan], **IDS)))
    close(kerasx.f1_score([0, 9], [0, np.nan], ignore_class=9, **IDS), 1)


@pytest.mark.parametrize("option", ["from_logits", "multilabel"])
def test_ids_are_neither_logits_nor_several_labels(option):
    with pytest.raises(ValueError, match="one class id per position"):
        kerasx.F1Score(**IDS, **{option: True})


def test_unchecked_ids_stay_in_range():
    matrix = kerasx.confusion_matrix([3, 4], [0, 9], check_values=False, **IDS)
    close(matrix, [[0, 0, 0], [0, 0, 0], [1, 0, 1]])


def test_a_symbolic_tensor_is_refused():
    with pytest.raises(TypeError, match="y_pred is a symbolic Keras tensor"):
        kerasx.f1_score([0, 1], keras.Input((3,)))


def test_one_channel_has_two_classes_but_three_channels_do_not():
    close(kerasx.f1_score([0, 1], [0.1, 0.9], num_classes=2), 1)
    with pytest.raises(ValueError, match="num_classes is 2, but y_pred has 3 channels"):
        kerasx.f1_score([0, 1, 2], np.eye(3), num_classes=2)
