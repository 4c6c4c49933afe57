"""Scores a small network at a few bits, with and without training for them.

The digits ship with scikit-learn, whose `load_digits` page gives their source. Each seed draws
its own split and initial weights. The test images are only ever scored.
"""

import argparse
from typing import Any

import keras
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import kerasx

BATCH = 64


def build_model(bits: int | None = None) -> keras.Model:
    """With `bits`, each kernel and each input of a layer has that many."""
    x = images = keras.Input((8, 8, 1))
    for layer in (
        keras.layers.Conv2D(8, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(16, activation="relu"),
        keras.layers.Dense(10),
    ):
        if bits is None or isinstance(layer, keras.layers.Flatten):
            x = layer(x)
        else:
            # Pixels and the outputs of ReLU are never negative, so they need no sign bit.
            x = kerasx.FakeQuantization(bits, unsigned=True, momentum=0.9)(x)
            x = kerasx.FakeQuantizedWeights(layer, bits)(x)
    return keras.Model(images, x)


def quantized_copy(model: keras.Model, bits: int, images: Any) -> keras.Model:
    """`model` at `bits`, with activation ranges from one pass over `images`."""
    copy = build_model(bits)
    for target, source in zip(copy.trainable_weights, model.trainable_weights, strict=True):
        target.assign(source.numpy())
    for start in range(0, len(images) - BATCH + 1, BATCH):
        copy(images[start : start + BATCH], training=True)
    return copy


def train(model: keras.Model, images: Any, labels: Any, rate: float, epochs: int) -> None:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss)
    model.fit(images, labels, BATCH, epochs, verbose=0)


def accuracies(seed: int, bits: int, epochs: int) -> dict[str, float]:
    keras.utils.set_random_seed(seed)
    digits = load_digits()
    pixels = (digits.images[..., None] / 16).astype("float32")
    images, test_images, labels, test_labels = train_test_split(
        pixels, digits.target, test_size=0.25, stratify=digits.target, random_state=seed
    )
    plain = build_model()
    train(plain, images, labels, 1e-2, epochs)
    # Both go on from the same weights for equally long, so that only the rounding differs.
    aware = quantized_copy(plain, bits, images)
    for model in plain, aware:
        train(model, images, labels, 1e-3, epochs)
    models = {
        "float": plain,
        f"{bits} bits, rounded after training": quantized_copy(plain, bits, images),
        f"{bits} bits, trained for it": aware,
    }
    return {
        name: float(np.mean(model.predict_on_batch(test_images).argmax(-1) == test_labels))
        for name, model in models.items()
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, default=3, choices=range(2, 17), metavar="2..16")
    parser.add_argument("--epochs", type=int, default=10, help="of each of the two stages")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args(arguments)
    if min(options.epochs, options.seeds) < 1:
        parser.error("--epochs and --seeds must be at least 1")

    runs = [accuracies(seed, options.bits, options.epochs) for seed in range(options.seeds)]
    print("Mean test accuracy, and that of each seed")
    for name in runs[0]:
        scores = [run[name] for run in runs]
        each = " ".join(f"{score:.3f}" for score in scores)
        print(f"{name:>31}: {np.mean(scores):.3f}  ({each})")


if __name__ == "__main__":
    main()
