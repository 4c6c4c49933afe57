import keras
import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from support import close

import kerasx

LABELS = np.random.default_rng(0).choice(3, (6, 5), p=[0.6, 0.3, 0.1])


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return np.zeros(2), LABELS[2 * index : 2 * index + 2]


@pytest.mark.parametrize(
    "labels",
    [
        lambda: LABELS,
        lambda: LABELS.tolist(),
        lambda: LABELS.ravel().astype(float).tolist(),
        lambda: iter([LABELS[:1], LABELS[1:]]),
        lambda: [(None, LABELS[:4], None), (None, LABELS[4:], None)],
        lambda: torch.utils.data.DataLoader([(0, row) for row in LABELS], batch_size=4),
        Batches,
    ],
)
def test_balanced_weights_match_scikit_learn(labels):
    expected = compute_class_weight("balanced", classes=np.arange(3), y=LABELS.ravel())
    close(kerasx.balanced_class_weights(labels()), expected)


def test_one_hot_labels_are_not_taken_for_ids():
    rows = np.eye(3)[LABELS]
    expected = compute_class_weight("balanced", classes=np.arange(3), y=LABELS.ravel())
    close(kerasx.balanced_class_weights([(None, rows)], 3), expected)
    with pytest.raises(ValueError, match="looks like one-hot rows"):
        kerasx.balanced_class_weights(rows)
    close(kerasx.one_hot(LABELS[..., None], 3), rows)


def test_absent_and_ignored_classes_and_a_gentler_power():
    weights = kerasx.balanced_class_weights([0, 0, 0, 0, 2, 255], 4, ignore_class=255, power=0.5)
    close(weights, [5 / 6, 1, 5 / 3, 1])


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ([0, 255], "0/255"),
        ([0, -1], "holds -1"),
        ([0.5], "whole"),
        ([], "no labelled"),
        ([(LABELS,)], "1 parts"),
    ],
)
def test_labels_that_cannot_be_balanced(labels, words):
    with pytest.raises(ValueError, match=f"balanced_class_weights: .*{words}"):
        kerasx.balanced_class_weights(labels)


def test_one_hot_rows_mean_what_the_ids_did():
    ids, y_pred = np.array([[0, 255, 2, 1]]), np.random.default_rng(0).dirichlet(np.ones(3), (1, 4))
    rows = kerasx.one_hot(ids, 3, ignore_class=255)
    close(rows, [[[1, 0, 0], [0, 0, 0], [0, 0, 1], [0, 1, 0]]])
    expected = -np.log(y_pred[0, [0, 2, 3], [0, 2, 1]]).mean()
    close(kerasx.weighted_categorical_crossentropy(rows, y_pred, ignore_class=255), expected)
    with pytest.raises(ValueError, match="one_hot: labels holds 255"):
        kerasx.one_hot(ids, 3)


def test_a_table_is_one_batch_and_rows_of_several_lengths_are_several():
    close(kerasx.balanced_class_weights([[1, 0], [1, 0], [0, 1]], 2), [3 / 4, 3 / 2])
    close(kerasx.balanced_class_weights([[0, 0, 0], [1]]), [2 / 3, 2])
