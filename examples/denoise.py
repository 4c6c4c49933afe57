"""Trains a small denoiser with MS-SSIM + Charbonnier, and scores it on a held-out photograph.

The photographs ship with scikit-image, whose `skimage.data` pages give their sources and licences.
docs/restoration-tutorial.md walks through this file.
"""

import argparse
from pathlib import Path
from typing import Any

import keras
import numpy as np
from matplotlib.figure import Figure
from skimage import data

import kerasx

TRAINING_PHOTOGRAPHS = (data.astronaut, data.coffee, data.rocket)
NOISE = 0.1
PATCH, BATCH, PATCHES = 48, 8, 800
# A patch has room for three scales: the paper's first three exponents, scaled to sum to 1.
POWER_FACTORS = (0.0711, 0.4530, 0.4759)


def with_noise(images: Any, random: np.random.Generator) -> Any:
    return images + NOISE * random.standard_normal(images.shape, dtype="float32")


def random_patches(random: np.random.Generator) -> Any:
    photographs = [load().astype("float32") / 255 for load in TRAINING_PHOTOGRAPHS]
    patches = []
    for index in range(PATCHES):
        photograph = photographs[index % len(photographs)]
        top, left = random.integers(0, np.subtract(photograph.shape[:2], PATCH) + 1)
        patches.append(photograph[top : top + PATCH, left : left + PATCH])
    return np.stack(patches)


def build_denoiser() -> keras.Model:
    noisy = keras.Input((None, None, 3))
    features = keras.layers.Rescaling(2, offset=-1)(noisy)
    for _ in range(3):
        features = keras.layers.Conv2D(24, 3, padding="same", activation="relu")(features)
    correction = keras.layers.Conv2D(3, 3, padding="same", kernel_initializer="zeros")(features)
    return keras.Model(noisy, noisy + correction)


def score(clean: Any, image: Any) -> tuple[float, float]:
    return float(kerasx.ssim(clean, image, clip=True)[0]), float(
        kerasx.psnr(clean, image, clip=True)[0]
    )


def draw(clean: Any, candidates: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(13, 6), layout="constrained")
    axes = figure.subplots(2, 1 + len(candidates))
    axes[0, 0].imshow(clean[0])
    axes[0, 0].set_title("held-out photograph")
    for (above, below), (name, image) in zip(axes.T[1:], candidates.items(), strict=True):
        above.imshow(image[0].clip(0, 1))
        above.set_title("{}: SSIM {:.3f}, PSNR {:.1f} dB".format(name, *score(clean, image)))
        local = keras.ops.convert_to_numpy(kerasx.ssim_map(clean, image, clip=True))
        shown = below.imshow(local[0].mean(-1), vmin=0, vmax=1)
        below.set_title(f"{name}: SSIM map")
    figure.colorbar(shown, ax=axes[1], label="local SSIM")
    for axis in axes.flat:
        axis.set_axis_off()
    figure.savefig(path)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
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
    patches = random_patches(random)
    model = build_denoiser()
    rate = keras.optimizers.schedules.CosineDecay(2e-3, options.epochs * PATCHES // BATCH)
    model.compile(
        keras.optimizers.Adam(rate),
        # MS-SSIM barely sees a shift of colour, so the pixel term needs a real weight.
        kerasx.MultiScaleSSIMLoss(power_factors=POWER_FACTORS) + kerasx.CharbonnierLoss(),
        metrics=[kerasx.PSNR(clip=True)],
    )
    model.fit(with_noise(patches, random), patches, BATCH, options.epochs)

    clean = data.chelsea()[None].astype("float32") / 255
    noisy = with_noise(clean, random)
    candidates = {"noisy": noisy, "denoised": model.predict(noisy, verbose=0)}
    for name, image in candidates.items():
        print("{:>8}: SSIM {:.3f}, PSNR {:.1f} dB".format(name, *score(clean, image)))
    draw(clean, candidates, options.output / "denoise.png")
    print(f"Wrote {options.output / 'denoise.png'}")


if __name__ == "__main__":
    main()
