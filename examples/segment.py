"""Trains a small U-Net with kerasx, then saves, reloads, scores and draws it.

By default it learns grey and white matter on the MNI152 brain template. With --images and
--masks it learns your own PNG or TIFF files. docs/examples.md has the details.
"""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from brain_template import CREDIT, PIXEL_MM, load_brain_template
from image_folders import load_folders
from scans import VOID, DataError, Scan, largest_size, random_patches, split

import kerasx

SEED = 0
FILTERS = (16, 32)  # One entry for each level above the bottom of the U.
SIZE_MULTIPLE = 2 ** len(FILTERS)  # Every level halves the image.
PATCH_SIDE = 32
BATCH_SIZE = 8
STEPS_PER_EPOCH = 100
PICTURE_ROWS = 4


def build_unet(training: Sequence[Scan], num_classes: int) -> keras.Model:
    """Returns a U-Net that gives logits, with the training scans' brightness scale built in."""

    def convolve_twice(features: keras.KerasTensor, filters: int) -> keras.KerasTensor:
        for _ in range(2):
            features = keras.layers.Conv2D(
                filters, 3, padding="same", activation="relu", kernel_initializer="he_uniform"
            )(features)
        return features

    mean = float(np.mean([scan.image.mean() for scan in training]))
    deviation = float(np.sqrt(np.mean([np.mean((scan.image - mean) ** 2) for scan in training])))
    scale = 1 / (deviation or 1)

    image = keras.Input((None, None, training[0].image.shape[-1]))
    features = keras.layers.Rescaling(scale, offset=-mean * scale)(image)
    skips = []
    for filters in FILTERS:
        skips.append(convolve_twice(features, filters))
        features = keras.layers.MaxPooling2D()(skips[-1])
    features = convolve_twice(features, FILTERS[-1])
    for filters in reversed(FILTERS):
        features = keras.layers.Conv2DTranspose(filters, 2, strides=2)(features)
        features = convolve_twice(keras.layers.Concatenate()([features, skips.pop()]), filters)
    return keras.Model(image, keras.layers.Conv2D(num_classes, 1)(features))


def train(training: Sequence[Scan], num_classes: int, epochs: int) -> keras.Model:
    """Trains for a fixed number of steps: the held-out scans decide nothing."""
    keras.utils.set_random_seed(SEED)
    model = build_unet(training, num_classes)
    model.compile(
        optimizer=keras.optimizers.Adam(
            keras.optimizers.schedules.CosineDecay(3e-3, epochs * STEPS_PER_EPOCH)
        ),
        loss=kerasx.DiceCrossentropyLoss(from_logits=True, ignore_class=VOID),
        metrics=[kerasx.DiceScore(from_logits=True, ignore_class=VOID)],
    )
    # Cut in advance: TensorFlow trains much more slowly from a Python generator.
    count = epochs * STEPS_PER_EPOCH * BATCH_SIZE
    images, labels = random_patches(training, side=PATCH_SIDE, count=count, seed=SEED)

    # This finds mistakes in the data or the options before any time is spent on training.
    kerasx.preflight(model, images[:BATCH_SIZE], labels[:BATCH_SIZE])

    start = time.perf_counter()
    model.fit(
        images,
        labels,
        batch_size=BATCH_SIZE,
        epochs=epochs,
        steps_per_epoch=STEPS_PER_EPOCH,
        shuffle=False,
        verbose=1 if sys.stdout.isatty() else 2,
    )
    print(f"Trained in {time.perf_counter() - start:.0f} s on {keras.backend.backend()}.")
    return model


def score(
    model: keras.Model, held_out: Sequence[Scan], class_names: Sequence[str], pixel_mm: float | None
) -> kerasx.ConfusionMatrix:
    """Prints each class's scores on the held-out scans, and returns the confusion matrix."""
    options = {"from_logits": True, "ignore_class": VOID}
    dice = kerasx.DiceScore(average=None, class_names=class_names, **options)
    jaccard = kerasx.JaccardScore(average=None, class_names=class_names, **options)
    mean_dice = kerasx.DiceScore(target_class_ids=range(1, len(class_names)), **options)
    confusion = kerasx.ConfusionMatrix(**options)
    options |= {"average": None, "class_names": class_names, "spacing": pixel_mm}
    hausdorff = kerasx.HausdorffDistance(percentile=95, **options)
    surface_dice = kerasx.SurfaceDice(tolerance=1, **options)

    size = largest_size(held_out, SIZE_MULTIPLE)  # One shape, so the model compiles once.
    for scan in held_out:
        height, width = scan.labels.shape
        # Cropped again, since an object ends at the image's border, but may go on under void.
        logits = model.predict_on_batch(scan.padded(*size)[0][None])[:, :height, :width]
        for metric in (dice, jaccard, mean_dice, confusion, hausdorff, surface_dice):
            metric.update_state(scan.labels[None], logits)

    results = {**dice.result(), **jaccard.result()}
    print(f"\n{'held-out class':<16}{'Dice':>8}{'Jaccard':>9}")
    for name, pixels in zip(class_names, confusion.counts().sum(axis=1), strict=True):
        print(
            f"{name:<16}{float(results[f'dice_score_{name}']):>8.3f}"
            f"{float(results[f'jaccard_score_{name}']):>9.3f}"
            f"{'' if pixels else '  (in no held-out mask)'}"
        )
    print(f"Mean Dice without class '{class_names[0]}': {float(mean_dice.result()):.3f}\n")

    results, unit = {**hausdorff.result(), **surface_dice.result()}, "mm" if pixel_mm else "px"
    print(f"{'mean over scans':<16}{f'HD95 in {unit}':>12}{f'surface Dice at 1 {unit}':>22}")
    for name in class_names[1:]:
        print(
            f"{name:<16}{float(results[f'hausdorff_distance_{name}']):>12.2f}"
            f"{float(results[f'surface_dice_{name}']):>22.3f}"
        )
    print()
    return confusion


def draw(
    model: keras.Model, held_out: Sequence[Scan], class_names: Sequence[str], path: Path
) -> None:
    """Draws a few scans, evenly spread over the held-out block."""
    rows = np.linspace(0, len(held_out) - 1, min(PICTURE_ROWS, len(held_out)), dtype=int)
    shown = [held_out[row] for row in rows]
    size = largest_size(shown, SIZE_MULTIPLE)
    images, labels = map(np.stack, zip(*(scan.padded(*size) for scan in shown), strict=True))
    logits = model.predict(images, batch_size=1, verbose=0)
    height, width = largest_size(shown)
    kerasx.plot_segmentation(
        *(batch[:, :height, :width] for batch in (images, labels, logits)),
        class_names=class_names,
        ignore_class=VOID,
        from_logits=True,
        path=path,
    )


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, metavar="DIR", help="your PNG or TIFF images")
    parser.add_argument("--masks", type=Path, metavar="DIR", help="their masks, named alike")
    parser.add_argument("--void", type=int, metavar="VALUE", help="that marks unlabelled pixels")
    parser.add_argument("--pixel-size", type=float, metavar="MM", help="of your images")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("demo-output"),
        metavar="DIR",
        help="where the model and pictures go (default: %(default)s)",
    )
    parser.add_argument(
        "--epochs",
        type=int,
        default=5,
        metavar="N",
        help=f"rounds of {STEPS_PER_EPOCH} training steps (default: %(default)s)",
    )
    arguments = parser.parse_args(argv)
    if (arguments.images is None) != (arguments.masks is None):
        parser.error("--images and --masks go together")
    if arguments.images is None:
        if arguments.pixel_size is not None:
            parser.error("--pixel-size goes with --images")
        arguments.pixel_size = PIXEL_MM
    elif arguments.pixel_size is not None and not 0 < arguments.pixel_size < math.inf:
        parser.error("--pixel-size must be a number above 0")
    if arguments.epochs < 1:
        parser.error("--epochs must be at least 1")
    return arguments


def load_scans(
    images: Path | None, masks: Path | None, void: int | None = None
) -> tuple[list[Scan], list[str]]:
    if images is None or masks is None:
        print(CREDIT)
        return load_brain_template()
    scans, class_names = load_folders(images, masks, void)
    print(f"Classes, named by their mask values: {', '.join(class_names)}.")
    if unlabelled := sum(np.count_nonzero(scan.labels == VOID) for scan in scans):
        share = unlabelled / sum(scan.labels.size for scan in scans)
        print(f"All other values ({share:.1%} of the pixels) are read as unlabelled, and ignored.")
    return scans, class_names


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    output = arguments.output
    try:
        scans, class_names = load_scans(arguments.images, arguments.masks, arguments.void)
    except DataError as error:
        sys.exit(f"error: {error}")
    try:  # Found out now, not after the training.
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
    except OSError as error:
        sys.exit(f"error: cannot use {output} as the output folder: {error.strerror}")

    training, held_out = split(scans)
    print(
        f"Of {len(scans)} scans, {len(training)} are for training, {len(held_out)} are held out "
        f"({held_out[0].name} to {held_out[-1].name}) and "
        f"{len(scans) - len(training) - len(held_out)} form the gap.\n"
    )
    train(training, len(class_names), arguments.epochs).save(output / "model.keras")

    # Importing kerasx registered its loss and metric, so no custom_objects are needed.
    model = keras.saving.load_model(output / "model.keras")
    print(f"Saved and reloaded {output / 'model.keras'}; the scores are the reloaded model's.")

    confusion = score(model, held_out, class_names, arguments.pixel_size)
    draw(model, held_out, class_names, output / "segmentation.png")
    kerasx.plot_confusion_matrix(
        confusion, class_names=class_names, normalize="true", path=output / "confusion.png"
    )
    print(f"Wrote {output / 'segmentation.png'} and {output / 'confusion.png'}.")


if __name__ == "__main__":
    main()
