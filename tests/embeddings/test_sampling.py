import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kerasx


@given(st.lists(st.integers(1, 9), min_size=3, max_size=7), st.integers(1, 3), st.integers(1, 5))
def test_classes_and_their_samples_come_equally_often(sizes, classes, samples):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    batches = kerasx.balanced_batches(labels, classes, samples, num_batches=11, seed=1)
    for batch in batches.reshape(11, classes, samples):
        assert len(set(labels[batch[:, 0]])) == classes
        for group in batch:
            (label,) = set(labels[group])
            assert len(set(group)) == min(samples, sizes[label])
    assert np.ptp(np.bincount(labels[batches.ravel()], minlength=len(sizes))) <= samples
    uses = np.bincount(batches.ravel(), minlength=len(labels))
    assert all(np.ptp(uses[labels == x]) <= 1 for x in range(len(sizes)))


def test_an_epoch_of_equal_classes_holds_each_sample_once():
    labels = np.array(list("abcd") * 6)
    for form in labels, labels.tolist(), labels.astype(object)[:, None]:
        assert sorted(kerasx.balanced_batches(form, 2, 3).ravel()) == list(range(24))


def test_batches_follow_the_seed_or_keras_s():
    def draw(**options):
        return kerasx.balanced_batches(np.arange(60) % 6, 2, 3, **options).tolist()

    assert draw(seed=0) == draw(seed=0) != draw(seed=1)
    keras.utils.set_random_seed(0)
    first, second = draw(), draw()
    keras.utils.set_random_seed(0)
    assert draw() == first != second


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 0, 0], "holds 1 classes"),
        ([], "one class per sample"),
        (np.eye(3), "argmax"),
        ([0, 1, np.nan], "whole numbers"),
        ([0, 0.5], "whole numbers"),
        (["a", "b", None], "whole numbers"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        kerasx.balanced_batches(labels, 2, 2)


def test_it_is_the_remedy_that_the_triplet_loss_names():
    labels = np.arange(80) % 40
    x = np.random.default_rng(0).random((80, 2))
    model = keras.Sequential([keras.layers.Dense(2)])
    model.compile("sgd", kerasx.TripletLoss("hard"))
    with pytest.raises(ValueError, match="balanced_batches"):
        model.fit(x, labels, batch_size=4, shuffle=False, verbose=0)
    order = kerasx.balanced_batches(labels, 2, 2, seed=0).ravel()
    model.fit(x[order], labels[order], batch_size=4, shuffle=False, verbose=0)
