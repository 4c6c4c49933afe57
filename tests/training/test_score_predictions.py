import coco
import keras
import numpy as np
import pytest
from sklearn.metrics import f1_score
from support import BACKEND, close

import kerasx

TRUE, FOUND = coco.scenes(0)
SLOTS = np.nan_to_num(coco.padded(FOUND, 16))
X = np.random.default_rng(0).normal(size=(24, 2)).astype("float32")
Y = (X[:, 0] > 0).astype("int32")


class Detector(keras.Model):
    """It trains on one number, and decodes keras-hub's dict only in `predict()`."""

    def __init__(self):
        super().__init__()
        self.head = keras.layers.Dense(1)

    def call(self, x):
        return self.head(x[:, 0])

    def predict_step(self, *arguments):
        x = keras.tree.flatten(arguments[-1])[0]
        found = {"boxes": x[..., :4], "labels": x[..., 4], "confidence": x[..., 5]}
        return (found, super().predict_step(*arguments)[1]) if BACKEND == "jax" else found


@pytest.mark.slow
@pytest.mark.each_backend
def test_it_scores_what_predict_decodes_and_stops_training():
    model = Detector()
    model.compile(keras.optimizers.SGD(0.0), "mse")
    metric = kerasx.BoxAveragePrecision("xywh", parts=True, name="ap")
    callbacks = [
        kerasx.ScorePredictions((SLOTS, TRUE), metric, batch_size=3),
        keras.callbacks.EarlyStopping("val_ap", mode="max"),
    ]
    logs = model.fit(SLOTS, np.zeros(6), epochs=4, callbacks=callbacks, verbose=0).history
    expected = coco.twelve(coco.evaluated(TRUE, FOUND))
    close([logs[f"val_{key}"] for key in metric.result()], np.c_[expected, expected])


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, at):
        return X[at::2], Y[at::2], 1.0 + Y[at::2]


def classifier():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(1.0), "binary_crossentropy", metrics=[kerasx.F1Score()])
    return model


def shuffling_data_set():
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices((X, Y, 1.0 + Y)).shuffle(24).batch(12)
    from torch.utils.data import DataLoader

    return DataLoader(list(zip(X, Y, 1.0 + Y, strict=True)), 12, shuffle=True)


@pytest.mark.slow
@pytest.mark.each_backend
def test_batches_give_the_score_of_the_latest_weights():
    forms = {"a_": Batches(), "b_": [Batches()[0], Batches()[1]], "c_": [X, Y, 1.0 + Y]}
    forms |= {} if BACKEND == "jax" else {"d_": shuffling_data_set()}
    callbacks = [kerasx.ScorePredictions(x, kerasx.f1_score, prefix=k) for k, x in forms.items()]
    model = classifier()
    logs = model.fit(X, Y, epochs=2, callbacks=callbacks, verbose=0).history
    expected = f1_score(Y, model.predict(X, verbose=0) > 0.5, sample_weight=1.0 + Y)
    close([logs[f"{key}f1_score"][-1] for key in forms], [expected] * len(forms))


def test_mistakes_are_named():
    for data, metrics, message in [
        (iter([(X, Y)]), kerasx.F1Score(), "use up"),
        (X, kerasx.F1Score(), r"must be \(x, y\)"),
        ((X,), kerasx.F1Score(), r"must be \(x, y\)"),
        ((X, Y), "accuracy", "metric objects"),
        ((X, Y), [kerasx.F1Score(), kerasx.F1Score()], "its own name"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            kerasx.ScorePredictions(data, metrics)
    callbacks = [kerasx.ScorePredictions((X, Y), kerasx.F1Score())]
    with pytest.raises(ValueError, match="already hold 'val_f1_score'"):
        classifier().fit(X, Y, validation_data=(X, Y), callbacks=callbacks, verbose=0)
