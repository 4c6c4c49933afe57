"""The model, and the digits split unevenly by class."""

import keras
import numpy as np

import kerasx

CLASSES = 10
PIXELS = 64
# Each class has a home client, which gets this share of it. The rest goes to any client.
HOME_SHARE = 0.85


def build_model():
    model = keras.Sequential(
        [
            keras.Input((PIXELS,)),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dense(CLASSES, activation="softmax"),
        ]
    )
    model.compile(
        optimizer=keras.optimizers.SGD(0.2),
        loss="sparse_categorical_crossentropy",
        metrics=[kerasx.F1Score(), kerasx.MatthewsCorrelation(), kerasx.AUROC()],
    )
    return model


def load_digits(part, clients, client=None):
    """The images and labels of `part`, "train" or "test": one client's, or else everybody's."""
    from sklearn import datasets  # The server has no data, and need not import it.

    images, labels = datasets.load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    at_home = rng.random(len(labels)) < HOME_SHARE
    owners = np.where(at_home, labels % clients, rng.integers(clients, size=len(labels)))
    is_test = rng.random(len(labels)) < 0.25
    chosen = {"train": ~is_test, "test": is_test}[part]
    if client is not None:
        chosen &= owners == client
    return (images[chosen] / 16).astype("float32"), labels[chosen]
