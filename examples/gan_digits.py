"""Trains a small GAN on scikit-learn's 8x8 digits, and draws real and generated ones."""

import argparse
from pathlib import Path

import keras
import numpy as np
from keras import layers
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import kerasx

LATENT_DIM = 16
GRID = 8


def build_gan() -> kerasx.GAN:
    generator = keras.Sequential(
        [
            keras.Input((LATENT_DIM,)),
            layers.Dense(4 * 4 * 64, activation="leaky_relu"),
            layers.Reshape((4, 4, 64)),
            layers.Conv2DTranspose(32, 4, strides=2, padding="same", activation="leaky_relu"),
            layers.Conv2D(1, 3, padding="same", activation="sigmoid"),
        ]
    )
    discriminator = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(32, 3, padding="same", activation="leaky_relu"),
            layers.Conv2D(64, 4, strides=2, padding="same", activation="leaky_relu"),
            layers.Flatten(),
            layers.Dense(1),
        ]
    )
    return kerasx.GAN(generator, discriminator, LATENT_DIM)


def draw(batches: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    for axes, (title, digits) in zip(figure.subplots(1, 2), batches.items(), strict=True):
        tiles = np.pad(digits[..., 0], [(0, 0), (1, 1), (1, 1)]).reshape(GRID, GRID, 10, 10)
        axes.imshow(np.block([list(row) for row in tiles]), cmap="gray_r", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--output", type=Path, default=Path("demo-output"), metavar="DIR")
    options = parser.parse_args(arguments)
    options.output.mkdir(parents=True, exist_ok=True)

    keras.utils.set_random_seed(0)
    digits = (load_digits().images[..., None] / 16).astype("float32")
    gan = build_gan()
    gan.compile({name: keras.optimizers.Adam(1e-3, beta_1=0.5) for name in gan.objectives()})
    gan.fit(digits, batch_size=64, epochs=options.epochs, verbose=2)

    generated = gan.predict_on_batch(np.random.default_rng(0).normal(size=(GRID**2, LATENT_DIM)))
    draw({"real": digits[: GRID**2], "generated": generated}, options.output / "gan.png")
    print(f"Wrote {options.output / 'gan.png'}.")


if __name__ == "__main__":
    main()
