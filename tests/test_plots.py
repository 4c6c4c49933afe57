import errno
import os
import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from keras import ops
from PIL import Image

import kerasx

TRUTH = np.array([[[0, 1, 2], [2, 1, 0]]])
PREDICTED = np.array([[[0, 2, 2], [2, 1, 1]]])
SCORES = np.eye(3, dtype="float32")[PREDICTED]
IMAGES = np.array([[[100, 200, 300], [400, 500, 600]]], dtype="uint16")
AWKWARD_NAMES = [r"$\nonsense{$", "_hidden", "$5 to $10"]


def legend_of(figure):
    legend = figure.legends[0]
    pairs = zip(legend.get_texts(), legend.get_patches(), strict=True)
    return {text.get_text(): patch.get_facecolor()[:3] for text, patch in pairs}


def read_panel(figure, index):
    """What a reader finds by looking up each pixel's colour in the legend; "." if nothing."""
    names = {colour: name for name, colour in legend_of(figure).items()}
    pixels = figure.axes[index].images[0].get_array()
    return [[names.get(tuple(pixel), ".") for pixel in row] for row in pixels.tolist()]


def numbers_in(axes):
    return [text.get_text() for text in axes.texts]


@pytest.mark.parametrize(
    ("images", "y_true", "y_pred", "options"),
    [
        (IMAGES, TRUTH, SCORES, {}),
        (IMAGES.tolist(), TRUTH[..., None].tolist(), SCORES.tolist(), {}),
        (IMAGES[..., None], np.eye(3)[TRUTH], SCORES * 9 - 4, {"from_logits": True}),
        (IMAGES[:, None], TRUTH, np.moveaxis(SCORES, -1, 1), {"channel_axis": 1}),
        (IMAGES, TRUTH, PREDICTED, {"sparse_y_pred": True, "num_classes": 3}),
        (IMAGES, ops.convert_to_tensor(TRUTH), ops.cast(SCORES, "bfloat16"), {}),
    ],
)
def test_every_label_form_draws_the_same_picture(images, y_true, y_pred, options):
    figure = kerasx.plot_segmentation(images, y_true, y_pred, class_names=list("abc"), **options)
    scan = figure.axes[0].images[0].get_array()
    np.testing.assert_allclose(scan[..., 0], [[0, 0.2, 0.4], [0.6, 0.8, 1]])
    assert read_panel(figure, 1) == [list("abc"), list("cba")]
    assert read_panel(figure, 2) == [list("acc"), list("cbb")]
    assert read_panel(figure, 3) == [[".", "error", "."], [".", ".", "error"]]


def test_ignored_pixels_are_neither_a_class_nor_an_error():
    figure = kerasx.plot_segmentation(
        [[[1, 2]]], [[[255, 1]]], [[[[0.9], [0.9]]]], ignore_class=255
    )
    assert list(legend_of(figure)) == ["1", "error", "ignored"]
    assert read_panel(figure, 1) == read_panel(figure, 2) == [["ignored", "1"]]
    assert read_panel(figure, 3) == [["ignored", "."]]


def test_binary_logits_are_cut_at_the_threshold():
    logits = np.log([[[0.6 / 0.4, 0.8 / 0.2]]])
    figure = kerasx.plot_segmentation(
        logits, [[[1, 1]]], logits, from_logits=True, threshold=0.7, channel_axis=None
    )
    assert read_panel(figure, 2) == [["0", "1"]]


def test_multilabel_combinations_are_named():
    y_true, y_pred = [[[[1, 1], [0, 1]]]], [[[[0.9, 0.8], [0.1, 0.2]]]]
    figure = kerasx.plot_segmentation(
        [[[1, 2]]], y_true, y_pred, multilabel=True, class_names=["cup", "disc"]
    )
    assert read_panel(figure, 1) == [["cup + disc", "disc"]]
    assert read_panel(figure, 2) == [["cup + disc", "none"]]
    assert read_panel(figure, 3) == [[".", "error"]]


def test_many_classes_keep_distinct_colours():
    ids = np.arange(40).reshape(1, 5, 8)
    figure = kerasx.plot_segmentation(ids, ids, ids, sparse_y_pred=True, num_classes=40)
    assert len(set(legend_of(figure).values())) == 41


def test_non_finite_input_is_drawn_and_flagged():
    figure = kerasx.plot_segmentation(IMAGES * np.inf, TRUTH, SCORES * np.nan)
    assert "NaN" in figure.axes[2].get_title()
    assert not figure.axes[0].images[0].get_array().any()


@pytest.mark.parametrize(("options", "rows"), [({}, 4), ({"max_samples": None}, 5)])
def test_rows_are_capped(options, rows):
    batches = (batch.repeat(5, axis=0) for batch in (IMAGES, TRUTH, SCORES))
    assert len(kerasx.plot_segmentation(*batches, **options).axes) == 4 * rows


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((IMAGES[0], TRUTH[0], SCORES[0]), {}, r"image\[None\]"),
        ((IMAGES.repeat(2, axis=0), TRUTH, SCORES), {"max_samples": 1}, "equally many"),
        ((IMAGES[:0], TRUTH[:0], SCORES[:0]), {}, "at least one"),
        ((IMAGES[None], TRUTH[None], SCORES[None]), {}, "slices of a volume"),
        ((IMAGES[..., :2], TRUTH, SCORES), {}, "height and width"),
        ((IMAGES, TRUTH * 0 + 255, SCORES), {}, "ignore_class=255"),
        ((IMAGES, TRUTH, SCORES), {"class_names": ["a"]}, "1 names, but there are 3"),
        ((IMAGES, TRUTH, SCORES), {"max_samples": 0}, "max_samples"),
        ((IMAGES, TRUTH, SCORES), {"threshold": 2}, "threshold"),
    ],
)
def test_segmentation_mistakes_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=f"^plot_segmentation: .*{message}"):
        kerasx.plot_segmentation(*arguments, **options)


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        (None, ["3,000", "1,000", "0", "0"]),
        ("true", ["0.750", "0.250", "0.000", "0.000"]),
        ("pred", ["1.000", "1.000", "0.000", "0.000"]),
        ("all", ["0.750", "0.250", "0.000", "0.000"]),
    ],
)
def test_confusion_cells(normalize, expected):
    figure = kerasx.plot_confusion_matrix([[3000, 1000], [0, 0]], normalize=normalize)
    assert numbers_in(figure.axes[0]) == expected


def test_a_metric_is_drawn_with_truth_in_rows():
    metric = kerasx.ConfusionMatrix()
    metric.update_state([1, 1, 1, 0], [0.9, 0.2, 0.3, 0.1])
    axes = kerasx.plot_confusion_matrix(metric).axes[0]
    assert axes.get_ylabel() == "Truth"
    cells = {text.get_position()[::-1]: text.get_text() for text in axes.texts}
    assert cells == {(0, 0): "1", (0, 1): "0", (1, 0): "2", (1, 1): "1"}


def test_multilabel_tables_get_a_panel_each():
    tables = [[[1, 3], [0, 4]], [[1, 0], [0, 1]]]
    figure = kerasx.plot_confusion_matrix(tables, class_names=["a", "b"], normalize="all")
    assert [axes.get_title() for axes in figure.axes[:2]] == ["a", "b"]
    assert numbers_in(figure.axes[0]) == ["0.125", "0.375", "0.000", "0.500"]


def test_a_large_matrix_drops_text_that_would_overlap():
    axes = kerasx.plot_confusion_matrix(np.eye(300)).axes[0]
    assert not axes.texts
    assert [label.get_text() for label in axes.get_yticklabels()][:2] == ["0", "5"]


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[1, 2, 3]], {}, r"shape \(1, 3\)"),
        (3, {}, r"shape \(\)"),
        ([[1, -2], [3, 4]], {}, "holds -2"),
        ([[np.nan]], {}, "holds nan"),
        ([[1]], {"normalize": True}, "normalize must be one of"),
    ],
)
def test_confusion_mistakes_are_named(matrix, options, message):
    with pytest.raises(ValueError, match=f"^plot_confusion_matrix: .*{message}"):
        kerasx.plot_confusion_matrix(matrix, **options)


@pytest.mark.parametrize(
    ("plot", "arguments"),
    [
        (kerasx.plot_segmentation, (IMAGES, TRUTH, SCORES)),
        (kerasx.plot_confusion_matrix, (np.eye(3),)),
        (kerasx.plot_confusion_matrix, (np.ones((3, 2, 2)),)),
    ],
)
def test_class_names_are_plain_text(tmp_path, plot, arguments):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot(*arguments, class_names=AWKWARD_NAMES, path=tmp_path / "plot.SVG")
    drawing = (tmp_path / "plot.SVG").read_text(encoding="utf-8")
    assert all(f">{name}</text>" in drawing for name in AWKWARD_NAMES)


def test_saving_writes_only_the_named_file(tmp_path):
    kerasx.plot_confusion_matrix([[1]], path=str(tmp_path / "plot"))
    assert os.listdir(tmp_path) == ["plot"]
    with Image.open(tmp_path / "plot") as picture:
        assert picture.format == "PNG"


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "plot.png").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match=r"No space.*plot\.png"):
        kerasx.plot_confusion_matrix([[1]], path=tmp_path / "plot.png")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"plot.png": "old"}


def test_pyplot_is_not_needed_even_in_a_notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    figure = kerasx.plot_confusion_matrix([[1]])
    assert figure.canvas.manager is None
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_without_matplotlib_the_module_loads_and_the_error_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "matplotlib"]:
        monkeypatch.setitem(sys.modules, name, None)
    runpy.run_path(kerasx.plots.__file__)
    with pytest.raises(ImportError, match=r"kerasx\[plots\]"):
        kerasx.plot_confusion_matrix([[1]])
