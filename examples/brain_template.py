"""The MNI152 brain template, read from the installed nilearn package."""

import numpy as np
from scans import DataError, Scan

CREDIT = (
    "Data: the ICBM152 2009a template of the Montreal Neurological Institute (Fonov et al. 2009\n"
    "and 2011, Collins et al. 1999), as shipped with nilearn. It is one averaged brain: the\n"
    "scores say nothing about new people or scanners."
)
CLASS_NAMES = ["background", "grey matter", "white matter"]
PIXEL_MM = 1.0

# In 1 mm voxels: the brain with a small margin, and the slices that hold both tissues.
BRAIN_BOX = np.s_[18:178, 22:214]
SLICES = range(10, 150)


def load_brain_volume() -> tuple[np.ndarray, np.ndarray]:
    """Returns the T1 scan and its labels. The axes run to the back, the right and the top."""
    try:
        from nilearn import datasets
    except ImportError:
        raise DataError(
            "the brain template comes with nilearn: pip install nilearn, "
            "or pass --images and --masks"
        ) from None

    t1, grey, white = (
        np.asarray(load(resolution=1).dataobj, dtype="float32")[BRAIN_BOX]
        for load in (
            datasets.load_mni152_template,
            datasets.load_mni152_gm_template,
            datasets.load_mni152_wm_template,
        )
    )
    # The tissue maps are probabilities; what they leave over is fluid or outside the brain.
    labels = np.argmax([1 - grey - white, grey, white], axis=0).astype("uint8")
    return np.rot90(t1), np.rot90(labels)


def load_brain_template() -> tuple[list[Scan], list[str]]:
    """Returns the axial slices from bottom to top, and the class names."""
    t1, labels = load_brain_volume()
    return [Scan(f"slice {z}", t1[:, :, z, None], labels[:, :, z]) for z in SLICES], CLASS_NAMES
