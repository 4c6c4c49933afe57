"""Trains a small network to find spots in generated micrographs, and draws its matches."""

import argparse
from pathlib import Path
from typing import Any

import keras
import numpy as np
from matplotlib.figure import Figure

import kerasx

SIDE, CELL, CUTOFF = 48, 4, 3
TRAINING_IMAGES, HELD_OUT_IMAGES, BATCH = 640, 100, 8
# Farther apart than a cell's diagonal, so that no two spots share a cell.
SEPARATION = 6
PIXEL_CENTRES = np.indices((SIDE, SIDE)).transpose(1, 2, 0) + 0.5


def micrograph(random: np.random.Generator) -> tuple[Any, Any]:
    """Spots of varied size and brightness on an uneven, noisy background, and their centres."""
    points: list[Any] = []
    for point in random.uniform(0, SIDE, (random.integers(4, 20), 2)):
        if all(np.linalg.norm(point - other) > SEPARATION for other in points):
            points.append(point)
    image = (PIXEL_CENTRES / SIDE - 0.5) @ random.normal(0, 0.3, 2)
    for point in points:
        squares = np.sum((PIXEL_CENTRES - point) ** 2, axis=-1)
        image += random.uniform(0.5, 1.2) * np.exp(-squares / (2 * random.uniform(1, 1.6) ** 2))
    image += random.normal(0, 0.12, image.shape)
    return image[..., None].astype("float32"), np.array(points)


def data_set(count: int, random: np.random.Generator) -> tuple[Any, Any, Any]:
    images, points = zip(*(micrograph(random) for _ in range(count)), strict=True)
    grids = [kerasx.encode_spots(spots, (SIDE, SIDE), CELL) for spots in points]
    return np.stack(images), np.stack(grids), points


def build_detector() -> keras.Model:
    """Its stride is the cell size. It returns logits of (presence, row offset, column offset)."""
    features = image = keras.Input((None, None, 1))
    for filters, size, stride in (16, 6, 2), (32, 4, 2), (48, 3, 1), (48, 1, 1):
        features = keras.layers.Conv2D(filters, size, stride, "same", activation="relu")(features)
    # Few cells hold a spot.
    prior = keras.initializers.Constant(-1)
    return keras.Model(image, keras.layers.Conv2D(3, 1, bias_initializer=prior)(features))


def draw(images: Any, true_points: Any, found_points: Any, path: Path) -> None:
    figure = Figure(figsize=(12, 8.6), layout="constrained")
    panels = figure.subplots(2, 3).flat
    for axis, image, true, found in zip(panels, images, true_points, found_points, strict=False):
        of_true, of_found = kerasx.match_points(true, found, CUTOFF).T
        axis.imshow(image[..., 0], cmap="gray", extent=(0, SIDE, SIDE, 0))
        for ends in zip(true[of_true], found[of_found], strict=True):
            axis.plot(*np.transpose(ends)[::-1], color="lime")
        for points, marker, size, colour, label in (
            (true[of_true], "o", 16, "lime", "true, matched"),
            (found[of_found], "+", 8, "blue", "found, matched"),
            (np.delete(true, of_true, 0), "s", 16, "orange", "missed"),
            (np.delete(found, of_found, 0), "x", 10, "red", "false"),
        ):
            axis.plot(*points.T[::-1], marker, ms=size, color=colour, mfc="none", label=label)
        axis.set_title(f"{len(of_true)} of {len(true)} found, {len(found) - len(of_found)} false")
        axis.set_axis_off()
    figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--output", type=Path, default=Path("demo-output"), metavar="DIR")
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write to {options.output}: {error.strerror}")

    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    images, grids, _ = data_set(TRAINING_IMAGES, random)
    model = build_detector()
    rate = keras.optimizers.schedules.CosineDecay(8e-3, options.epochs * TRAINING_IMAGES // BATCH)
    scoring = {"cell_size": CELL, "from_logits": True}
    model.compile(
        keras.optimizers.Adam(rate),
        kerasx.SpotLoss("bce", offset_weight=0.5, from_logits=True),
        metrics=[kerasx.SpotF1Score(CUTOFF, **scoring)],
        # The metric matches on the host, which TensorFlow's XLA cannot reach.
        jit_compile=False if keras.config.backend() == "tensorflow" else "auto",
    )
    model.fit(images, grids, BATCH, options.epochs, verbose=2)

    images, grids, points = data_set(HELD_OUT_IMAGES, random)
    predicted = model.predict(images, verbose=0)
    f1, integral = (
        float(kerasx.spot_f1_score(grids, predicted, cutoff=CUTOFF, integral=integral, **scoring))
        for integral in (False, True)
    )
    print(f"{sum(map(len, points))} spots in {HELD_OUT_IMAGES} held-out images")
    print(f"F1 within {CUTOFF} pixels: {f1:.3f}; F1 integral: {integral:.3f}")
    found = kerasx.decode_spots(predicted, CELL, from_logits=True)
    draw(images, points, found, options.output / "spots.png")
    print(f"Wrote {options.output / 'spots.png'}")


if __name__ == "__main__":
    main()
