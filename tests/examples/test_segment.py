import re

import keras
import numpy as np
import pytest
import segment
import tifffile
from brain_template import load_brain_template
from image_files import read_image, read_mask
from image_folders import load_folders
from PIL import Image
from scans import VOID, DataError, Scan, random_patches, split
from scipy import ndimage

IDS = np.array([[0, 1, 2, 0, 1], [2, 2, 1, 0, 0]], dtype="uint8")
GREY = np.arange(10, dtype="uint8").reshape(2, 5) * 20
DEEP = np.arange(10, dtype="uint16").reshape(2, 5) * 7001
RGB = np.dstack([GREY, GREY + 1, GREY + 2])
DEEP_RGB = np.dstack([DEEP, DEEP + 1, DEEP + 2])
BLOB = np.uint8(IDS > 0)
STRAY = np.where(GREY == 20, 254, BLOB * 255).astype("uint8")
COLOURS = np.array([[9, 0, 0], [0, 200, 0], [0, 0, 70]], dtype="uint8")


def pillow(pixels, **options):
    return lambda path: Image.fromarray(pixels).save(path, **options)


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def palette(path):
    image = Image.fromarray(IDS)
    image.putpalette(COLOURS.tobytes())
    image.save(path)


def reordered(order, change=0):
    """The picture of `palette`, with its colours in another order."""

    def write(path):
        image = Image.fromarray(np.argsort(order).astype("uint8")[IDS])
        image.putpalette((COLOURS[order] + np.uint8([[0], [0], [change]])).tobytes())
        image.save(path)

    return write


def write_folders(root, images, masks):
    """Each dict maps a file name to its pixels, or to a function that writes the file."""
    for folder, files in (("images", images), ("masks", masks)):
        (root / folder).mkdir()
        for name, content in files.items():
            (content if callable(content) else pillow(content))(root / folder / name)
    return root / "images", root / "masks"


def run(root, *arguments):
    folders = ["--images", root / "images", "--masks", root / "masks", "--output", root / "out"]
    segment.main([*map(str, folders), *arguments])


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("grey.png", pillow(GREY), GREY / 255),
        ("deep.PNG", pillow(DEEP), DEEP / 65535),
        ("rgb.png", pillow(RGB), RGB / 255),
        ("rgba.png", pillow(np.dstack([RGB, GREY])), RGB / 255),
        ("palette.png", palette, COLOURS[IDS] / 255),
        ("palette.tif", palette, COLOURS[IDS] / 255),
        ("big_endian.tif", tiff(DEEP, byteorder=">"), DEEP / 65535),
        ("lzw.tif", pillow(DEEP, compression="tiff_lzw"), DEEP / 65535),
        ("deep_rgb.TIFF", tiff(DEEP_RGB, photometric="rgb"), DEEP_RGB / 65535),
        ("opaque.tif", pillow(np.dstack([RGB, np.full_like(GREY, 255)])), RGB / 255),
        ("bands.tif", tiff(np.stack([DEEP, DEEP]), imagej=True), DEEP_RGB[..., [0, 0]] / 65535),
        ("inverted.tif", tiff(~DEEP, photometric="miniswhite"), DEEP / 65535),
        ("inverted_lzw.tif", pillow(GREY, compression="tiff_lzw", tiffinfo={262: 0}), GREY / 255),
        ("float.tif", tiff(GREY - np.float32(50)), GREY - 50.0),
    ],
)
def test_images_keep_their_values(tmp_path, name, write, expected):
    write(tmp_path / name)
    np.testing.assert_allclose(read_image(tmp_path / name), np.atleast_3d(expected), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("palette.png", palette, IDS),
        ("palette.tif", palette, IDS),
        ("rgb.png", pillow(np.dstack([IDS] * 3)), IDS),
        ("one_bit.png", pillow(IDS > 0), IDS > 0),
        ("deep.png", pillow(DEEP), DEEP),
        ("booleans.tif", tiff(IDS > 0), IDS > 0),
        ("float.tif", tiff(IDS.astype("float32")), IDS),
    ],
)
def test_masks_keep_their_ids(tmp_path, name, write, expected):
    write(tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name), expected)


@pytest.mark.parametrize(
    ("stored", "class_names", "labels"),
    [
        ([[0, 255], [0, 0]], ["0", "255"], [[0, 1], [0, 0]]),
        ([[0, 255], [128, 0]], ["0", "128", "255"], [[0, 2], [1, 0]]),
        ([[1, 255], [1, 0]], ["0", "1"], [[1, VOID], [1, 0]]),
        ([[3, 7], [26, 255]], ["3", "7", "26"], [[0, 1], [2, VOID]]),
    ],
)
def test_mask_values_are_read_across_the_folder(tmp_path, stored, class_names, labels):
    masks = {f"{i}.png": np.array([row], dtype="uint8") for i, row in enumerate(stored)}
    scans, names = load_folders(*write_folders(tmp_path, dict.fromkeys(masks, GREY[:1, :2]), masks))
    assert names == class_names
    assert [scan.labels[0].tolist() for scan in scans] == labels


@pytest.mark.parametrize(
    ("masks", "void", "second"),
    [
        ({"a.png": palette, "b.png": reordered([2, 0, 1])}, None, IDS),
        ({"a.png": BLOB, "b.tif": tiff(np.int8(IDS) - 1)}, None, np.where(IDS, IDS - 1, VOID)),
        ({"a.png": BLOB, "b.png": BLOB * 255}, 255, BLOB * VOID),
    ],
)
def test_palettes_and_void(tmp_path, masks, void, second):
    scans, _ = load_folders(*write_folders(tmp_path, {"a.png": GREY, "b.png": GREY}, masks), void)
    np.testing.assert_array_equal(scans[1].labels, second)


def test_files_pair_by_stem_in_natural_order(tmp_path):
    def junk(path):
        path.write_text("not an image")

    images = {"s10.PNG": GREY, "s2.Tif": RGB, "._s2.png": junk, "notes.txt": junk}
    scans, _ = load_folders(*write_folders(tmp_path, images, {"s10.tiff": IDS, "s2.png": IDS}))
    assert [scan.name for scan in scans] == ["s2.Tif", "s10.PNG"]
    assert [scan.image.shape for scan in scans] == [(2, 5, 3)] * 2


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        ({"b.png": GREY}, {}, r"b\.png has no mask"),
        ({}, {"b.png": IDS}, r"b\.png has no image"),
        ({"b.png": GREY}, {"b.png": IDS.T}, r"b\.png is 5x2 pixels but .*b\.png is 2x5"),
        ({"a.tif": GREY}, {}, r"a\.png and .*a\.tif have the same name"),
        ({"a.png": lambda path: path.write_text("?")}, {}, r"cannot read .*a\.png"),
        ({}, {"a.png": COLOURS[IDS]}, r"a\.png is a colour mask"),
        ({"b.png": GREY}, {"b.tif": tiff(IDS / 2)}, r"b\.tif holds fractions"),
        ({"b.tif": tiff(IDS * np.nan)}, {"b.png": IDS}, r"b\.tif holds NaN"),
        ({"b.tif": tiff(np.stack([GREY] * 6))}, {"b.png": IDS}, r"b\.tif is a stack"),
        ({}, {"a.png": np.arange(200, dtype="uint8")[None]}, r"a\.png brings the masks to 200"),
        ({"b.png": GREY}, {"a.png": BLOB * 255, "b.png": BLOB}, r"b\.png holds 1, .*--void 255"),
        ({"b.png": GREY}, {"a.png": BLOB * 255, "b.png": STRAY}, r"b\.png holds 254"),
        ({"b.png": GREY}, {"a.png": BLOB * np.uint16(65535), "b.png": BLOB}, r"b\.png holds 1,"),
        ({}, {"a.png": np.uint8([[0] * 50 + [128] + [255] * 50])}, r"a\.png holds 128"),
        ({}, {"a.png": np.uint8([[0] * 50 + [1] + [255] * 50])}, r"a\.png holds 1,"),
        ({"b.png": np.uint16(GREY)}, {"b.png": IDS}, r"100 times as bright as .*b\.png"),
        ({}, {"a.png": STRAY}, r"a\.png holds 254"),
        ({"b.png": GREY}, {"b.tif": tiff(IDS, photometric="miniswhite")}, "is a white-is-zero"),
        ({"b.tif": tiff(np.float32(GREY))}, {"b.png": IDS}, r"b\.tif reaches 180, but"),
        ({"b.png": GREY}, {"a.png": palette, "b.png": reordered([1, 0, 2], 5)}, "palettes differ"),
        ({}, {"a.png": IDS * 0}, "needs two classes"),
        ({}, {}, "two labelled images are the minimum"),
    ],
)
def test_faults_end_in_one_line_that_names_the_file(tmp_path, images, masks, message):
    write_folders(tmp_path, {"a.png": GREY, **images}, {"a.png": IDS, **masks})
    with pytest.raises(SystemExit, match=message) as caught:
        run(tmp_path)
    assert "\n" not in str(caught.value)


def test_missing_and_empty_folders_are_named(tmp_path):
    with pytest.raises(DataError, match=r"cannot open the folder .*nowhere"):
        load_folders(tmp_path / "nowhere", tmp_path)
    with pytest.raises(DataError, match="holds no PNG or TIFF"):
        load_folders(tmp_path, tmp_path)


def test_an_unusable_output_folder_stops_the_run_before_training(tmp_path):
    write_folders(tmp_path, {"a.png": GREY, "b.png": GREY}, {"a.png": IDS, "b.png": IDS})
    (tmp_path / "out").touch()
    with pytest.raises(SystemExit, match="as the output folder"):
        run(tmp_path)


def test_the_held_out_block_has_a_gap_on_both_sides():
    assert split(range(50)) == ([*range(18), *range(32, 50)], [*range(20, 30)])
    assert split(range(2)) == ([0], [1])


def test_patches_stay_aligned_and_are_padded_with_void():
    scan = Scan("narrow", IDS[..., None].astype("float32"), IDS)
    images, labels = random_patches([scan], side=4, count=16, seed=0)
    np.testing.assert_array_equal(images[:, :2, :, 0], labels[:, :2])
    assert labels.shape == (16, 4, 4)
    assert (labels[:, 2:] == VOID).all()


def test_white_matter_is_the_brightest_class_of_the_template():
    scans, class_names = load_brain_template()
    middle = scans[len(scans) // 2]
    brightness = [middle.image[middle.labels == i].mean() for i in range(3)]
    assert class_names == ["background", "grey matter", "white matter"]
    assert brightness == sorted(brightness)


@pytest.mark.in_turn
def test_a_whole_run_on_odd_sizes_prints_the_saved_models_score(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(segment, "STEPS_PER_EPOCH", 10)
    monkeypatch.setattr(segment, "PATCH_SIDE", 12)
    monkeypatch.setattr(segment, "FILTERS", (4,))
    rng = np.random.default_rng(0)
    sizes = {"a.png": (9, 21), "b.png": (15, 11), "c.png": (13, 13)}
    masks = {name: rng.choice(np.uint8([0, 1, 1]), size) for name, size in sizes.items()}
    masks["b.png"][:8] = masks["c.png"][:8] = VOID  # a margin, which hides the faces towards it
    images = {name: mask * np.uint16(200) % 999 for name, mask in masks.items()}
    write_folders(tmp_path, images, masks)

    run(tmp_path, "--epochs", "1", "--pixel-size", "0.5")

    model = keras.saving.load_model(tmp_path / "out" / "model.keras")
    image = np.pad(images["b.png"] / np.float32(65535), (0, 1), mode="edge")
    truth = masks["b.png"]
    found = model.predict_on_batch(image[None, ..., None])[0, :-1, :-1].argmax(-1)
    void = truth == VOID
    found, truth = (found == 1) & ~void, truth == 1
    dice = 2 * (found * truth).sum() / (found.sum() + truth.sum())
    report = capsys.readouterr().out
    edges = [x & ~ndimage.binary_erosion(x | void) for x in (truth, found)]
    directed = [ndimage.distance_transform_edt(~b, 0.5)[a] for a, b in (edges, edges[::-1])]
    hd95 = max(np.percentile(x, 95) for x in directed) if found.any() else np.hypot(8, 6)
    printed = re.search(r"HD95 in mm.*\n1 +(\S+)", report)
    assert float(printed[1]) == pytest.approx(hd95, abs=6e-3)
    printed = re.search(r"Mean Dice without class '0': (\S+)", report)
    assert float(printed[1]) == pytest.approx(dice, abs=6e-4)
    for picture in ("segmentation.png", "confusion.png"):
        with Image.open(tmp_path / "out" / picture) as file:
            file.verify()


@pytest.mark.parametrize("mode", ["LA", "RGBA"])
def test_what_is_transparent_in_a_mask_is_background(mode, tmp_path):
    alpha = np.array([[0, 40, 200, 255]], "uint8")
    for colour in "white", "black":
        image = Image.new(mode, (4, 1), colour)
        image.putalpha(Image.fromarray(alpha))
        image.save(tmp_path / f"{colour}.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "white.png"), [[0, 0, 255, 255]])
    with pytest.raises(DataError, match="black on transparent"):
        read_mask(tmp_path / "black.png")
    Image.new(mode, (4, 1), (255,) * (len(mode) - 1) + (0,)).save(tmp_path / "empty.png")
    assert not read_mask(tmp_path / "empty.png").any()


@pytest.mark.parametrize("mode", ["L", "P"])
@pytest.mark.parametrize("kind", ["png", "raw", "tiff_lzw", "tiff_adobe_deflate"])
def test_an_orientation_tag_is_applied_in_every_format(kind, mode, tmp_path):
    x = np.arange(6, dtype="uint8").reshape(2, 3)
    shown = (
        x,
        x[:, ::-1],
        x[::-1, ::-1],
        x[::-1],
        x.T,
        np.rot90(x, -1),
        x[::-1, ::-1].T,
        np.rot90(x),
    )
    path = tmp_path / ("a.png" if kind == "png" else "a.tif")
    for orientation, expected in enumerate(shown, 1):
        tags = Image.Exif()
        tags[0x0112] = orientation
        Image.fromarray(x).convert(mode).save(path, exif=tags, compression=kind)
        np.testing.assert_array_equal(read_mask(path), expected)
