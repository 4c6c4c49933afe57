"""A whole 3-D segmentation study: train on patches, predict by tiles, clean up, and compare.

docs/segmentation-tutorial.md walks through this file.
"""

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
from brain_template import CLASS_NAMES, CREDIT, PIXEL_MM, load_brain_volume

import kerasx

PATCH = 24
FILTERS = (8, 16, 32)
STEPS = 300
BATCH_SIZE = 4
# The template is symmetric, so a held-out half would be the mirror image of a training half. The
# split runs from front to back instead, with a gap between the two parts.
TRAINING, HELD_OUT = np.s_[:120], np.s_[128:168]
BLOCK = 40
LEAST_TISSUE = 0.3  # A block with less brain than this share is not scored.

Volume = np.ndarray


def build_unet() -> keras.Model:
    """A U-Net that gives logits at full and at half resolution."""

    def convolutions(x: keras.KerasTensor, filters: int) -> keras.KerasTensor:
        for _ in range(2):
            x = keras.layers.Conv3D(filters, 3, padding="same", activation="leaky_relu")(x)
        return x

    x = inputs = keras.Input((PATCH, PATCH, PATCH, 1))
    skips, outputs = [], []
    for filters in FILTERS[:-1]:
        skips.append(convolutions(x, filters))
        x = keras.layers.AveragePooling3D(2)(skips[-1])
    x = convolutions(x, FILTERS[-1])
    for skip, name in zip(skips[::-1], ("half", "full"), strict=True):
        x = keras.layers.Concatenate()([keras.layers.UpSampling3D()(x), skip])
        x = keras.layers.Conv3D(skip.shape[-1], 1, activation="leaky_relu")(x)
        outputs.insert(0, keras.layers.Dense(len(CLASS_NAMES), name=name)(x))
    return keras.Model(inputs, outputs)


def random_patches(scan: Volume, labels: Volume, count: int) -> tuple[Volume, Volume]:
    """Patches around random voxels of brain tissue."""
    centres = np.random.default_rng(0).choice(np.argwhere(labels > 0), count)
    corners = np.clip(centres - PATCH // 2, 0, np.subtract(labels.shape, PATCH))
    boxes = [tuple(slice(at, at + PATCH) for at in corner) for corner in corners]
    return np.stack([scan[box] for box in boxes]), np.stack([labels[box] for box in boxes])


def train(patches: Volume, labels: Volume) -> keras.Model:
    model = build_unet()
    terms = kerasx.DiceLoss(from_logits=True) + kerasx.FocalLoss(from_logits=True)
    loss = kerasx.DeepSupervisionLoss(terms)
    rate = keras.optimizers.schedules.CosineDecay(5e-3, len(patches) // BATCH_SIZE)
    model.compile(
        keras.optimizers.Adam(rate),
        loss=[loss, loss],
        loss_weights=[1, 0.5],
        metrics={"full": kerasx.term_metrics(loss)},
    )
    model.fit(patches, [labels, labels], batch_size=BATCH_SIZE, verbose=2)
    return keras.Model(model.input, model.output[0])


def predict_plainly(model: keras.Model, scan: Volume) -> Volume:
    """Tiles side by side."""
    logits = kerasx.predict_tiled(model, scan[None], PATCH, overlap=0, verbose=False)
    return logits[0].argmax(-1)


def predict_carefully(model: keras.Model, scan: Volume) -> Volume:
    """Overlapping tiles, also mirrored from left to right, and then without specks."""
    logits = kerasx.predict_tiled(model, scan[None], PATCH, flip_axes=[2], verbose=False)
    return kerasx.remove_small_components(logits[0].argmax(-1), min_volume=5, spacing=PIXEL_MM)


def blocks_of(scan: Volume, labels: Volume) -> Iterator[tuple[str, Volume, Volume]]:
    starts = (range(0, size - BLOCK + 1, BLOCK) for size in labels.shape)
    for corner in itertools.product(*starts):
        box = tuple(slice(at, at + BLOCK) for at in corner)
        if np.mean(labels[box] > 0) >= LEAST_TISSUE:
            yield "block at " + ", ".join(map(str, corner)), scan[box], labels[box]


def score(blocks: Sequence[tuple], predict: Callable[[Volume], Volume]) -> kerasx.Report:
    cases = (kerasx.Case(name, labels, predict(scan), PIXEL_MM) for name, scan, labels in blocks)
    options = {"sparse_y_pred": True, "num_classes": 3, "target_class_ids": [1, 2]}
    metrics = {
        "Dice": kerasx.DiceScore(class_names=CLASS_NAMES, **options),
        "mean distance in mm": kerasx.AverageSurfaceDistance(surface="area", **options),
        "surface Dice at 1 mm": kerasx.SurfaceDice(1, surface="area", **options),
    }
    return kerasx.score_cases(cases, metrics)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo-output"))
    output = parser.parse_args(argv).output
    output.mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(0)
    print(CREDIT)
    print("All blocks come from that one brain, so they are not independent, as patients would be.")

    scan, labels = load_brain_volume()
    scan = ((scan - scan[TRAINING].mean()) / scan[TRAINING].std())[..., None]
    model = train(*random_patches(scan[TRAINING], labels[TRAINING], STEPS * BATCH_SIZE))

    blocks = list(blocks_of(scan[HELD_OUT], labels[HELD_OUT]))
    plain = score(blocks, lambda block: predict_plainly(model, block))
    careful = score(blocks, lambda block: predict_carefully(model, block))
    print(f"\nCareful prediction:\n{careful.summary()}")
    print(f"\nCareful minus plain:\n{careful.compare(plain)}")
    plain.to_csv(output / "study-plain.csv")
    careful.to_csv(output / "study-careful.csv")
    careful.compare(plain).to_csv(output / "study-comparison.csv")
    careful.plot(plain, names=("careful", "plain"), path=output / "study-scores.png")

    _, block, truth = blocks[len(blocks) // 2]
    kerasx.plot_segmentation(
        *(x[None] for x in (block, truth, predict_carefully(model, block))),
        class_names=CLASS_NAMES,
        sparse_y_pred=True,
        num_classes=3,
        contours=True,
        slices=[BLOCK // 4, 3 * BLOCK // 4],
        path=output / "study-slices.png",
    )
    print(f"\nThe tables and pictures are in {output}.")


if __name__ == "__main__":
    main()
