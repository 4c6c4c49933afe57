import keras
import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from support import BACKEND, close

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


def test_multi_hot_rows_get_a_weight_per_label():
    rows = np.array([[1, 0, 0]] * 5 + [[1, 1, 0], [1, 0, 1]])
    for num_classes in None, 3:
        with pytest.raises(ValueError, match="multilabel=True"):
            kerasx.balanced_class_weights(rows, num_classes)
    close(kerasx.balanced_class_weights(rows, 2), [21 / 24, 21 / 18])
    close(kerasx.balanced_class_weights(rows, multilabel=True), [3 / 7, 3, 3])
    batches = iter([rows, np.full((2, 3), -1)])
    close(
        kerasx.balanced_class_weights(batches, 3, multilabel=True, ignore_class=-1), [3 / 7, 3, 3]
    )
    close(kerasx.balanced_class_weights(rows, 3, multilabel=False), [21 / 24, 21 / 18, 1])
    with pytest.raises(ValueError, match="labels holds 2, but a yes/no label"):
        kerasx.balanced_class_weights(2 * rows, multilabel=True)


def test_a_negative_id_names_ignore_class():
    with pytest.raises(ValueError, match=r"ids start at 0.*pass ignore_class=-100"):
        kerasx.balanced_class_weights([[0, 1, -100]])


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow has ragged tensors")
@pytest.mark.each_backend
def test_ragged_labels_are_not_padded_with_class_0():
    import tensorflow as tf

    labels = tf.ragged.constant([[1, 1, 0], [1]])
    close(kerasx.one_hot(labels, 2)[1], [[0, 1], [0, 0], [0, 0]])
    close(kerasx.balanced_class_weights(labels), [2, 2 / 3])
    with pytest.raises(ValueError, match="mask is ragged"):
        kerasx.distance_transform(labels)


@pytest.mark.slow
@pytest.mark.each_backend
def test_labels_are_prepared_inside_tf_data():
    tf = pytest.importorskip("tensorflow")
    ids = tf.data.Dataset.from_tensors(np.int32([0, 0, 1, 1]))
    prepared = ids.map(lambda x: (kerasx.one_hot(x, 2), kerasx.signed_distance_map(x)))
    assert [spec.shape for spec in prepared.element_spec] == [(4, 2), (4,)]
    rows, distances = next(prepared.as_numpy_iterator())
    close(rows, np.eye(2)[[0, 0, 1, 1]])
    close(distances, [2, 1, 0, -1])
    if BACKEND != "tensorflow":
        with pytest.raises(TypeError, match=r"comes from a tf\.data pipeline"):
            ids.map(kerasx.fake_quantize)


def test_multilabel_weights_along_another_axis():
    maps = np.zeros((1, 2, 4, 4))
    maps[0, 0, :3] = maps[0, 1, :1] = 1
    weights = kerasx.balanced_class_weights(maps, multilabel=True, channel_axis=1)
    np.testing.assert_allclose(weights, [16 / 24, 16 / 8])


@pytest.fixture
def channels_first():
    keras.config.set_image_data_format("channels_first")
    yield
    keras.config.set_image_data_format("channels_last")


def test_one_hot_fits_the_losses_under_channels_first(channels_first):
    ids = np.arange(40).reshape(2, 4, 5) % 3
    last = np.eye(3, dtype="float32")[ids]
    first = np.moveaxis(last, -1, 1)
    for labels in ids, ids[:, None]:
        close(kerasx.one_hot(labels, 3), first)
        close(kerasx.dice_loss(kerasx.one_hot(labels, 3), first), 0, atol=1e-6)
    for sample in ids[0], ids[:1], ids[0, ..., None]:
        close(kerasx.one_hot(sample, 3, channel_axis=0), first[0])
    close(kerasx.one_hot(ids[0], 3), last[0])
    close(kerasx.one_hot(ids[..., None], 3), last)
    close(kerasx.one_hot(ids, 3, channel_axis=-1), last)
    with pytest.raises(ValueError, match="not among the 4 axes"):
        kerasx.one_hot(ids, 3, channel_axis=4)
    with pytest.raises(ValueError, match="With channel_axis=1,"):
        kerasx.dice_loss(last, first)


@pytest.mark.each_backend
def test_one_hot_takes_no_volume_for_a_batch_in_tf_data(channels_first):
    tf = pytest.importorskip("tensorflow")
    ids = np.arange(40).reshape(2, 4, 5) % 3
    rows = tf.data.Dataset.from_tensors(ids).map(
        lambda x: [kerasx.one_hot(x, 3, channel_axis=axis) for axis in ("auto", 0, 1)]
    )
    for found, axis in zip(next(rows.as_numpy_iterator()), (-1, 0, 1), strict=True):
        close(found, np.moveaxis(np.eye(3)[ids], -1, axis))
