import numpy as np
import pytest
from keras import ops

import kerasx

TRUTH = np.array([[[0, 1, 2], [2, 1, 0]]])
PREDICTED = np.array([[[0, 2, 2], [2, 1, 1]]])
SCORES = np.eye(3, dtype="float32")[PREDICTED]
IMAGES = np.array([[[100, 200, 300], [400, 500, 600]]], dtype="uint16")


def legend_of(figure):
    legend = figure.legends[0]
    pairs = zip(legend.get_texts(), legend.get_patches(), strict=True)
    return {text.get_text(): patch.get_facecolor()[:3] for text, patch in pairs}


def read_panel(figure, index):
    """What a reader finds by looking up each pixel's colour in the legend; "." if nothing."""
    names = {colour: name for name, colour in legend_of(figure).items()}
    pixels = figure.axes[index].images[0].get_array()
    return [[names.get(tuple(pixel), ".") for pixel in row] for row in pixels.tolist()]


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
    assert read_panel(figure, 3) == [[".", "wrong class", "."], [".", ".", "false positive"]]


def test_ignored_pixels_are_neither_a_class_nor_an_error():
    figure = kerasx.plot_segmentation(
        [[[1, 2]]], [[[255, 1]]], [[[[0.9], [0.9]]]], ignore_class=255
    )
    assert list(legend_of(figure)) == ["1", "ignored"]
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
    assert read_panel(figure, 3) == [[".", "missed"]]


def test_many_classes_keep_distinct_colours():
    ids = np.arange(40).reshape(1, 5, 8)
    figure = kerasx.plot_segmentation(ids, ids, ids, sparse_y_pred=True, num_classes=40)
    assert len(set(legend_of(figure).values())) == 40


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


def test_one_hot_pixel_leaves_the_scan_visible():
    scan = np.arange(400.0).reshape(1, 20, 20)
    scan[0, -1, -1] = 1e9
    figure = kerasx.plot_segmentation(scan, scan > 0, scan > 0, channel_axis=None)
    np.testing.assert_allclose(figure.axes[0].images[0].get_array()[10, 0], (200 - 4) / (395 - 4))


def test_contours_lie_between_the_pixels_and_over_the_scan():
    mask = np.zeros((1, 6, 6))
    mask[0, :3, 2:4] = 1
    figure = kerasx.plot_segmentation(mask, mask, 0 * mask, channel_axis=None, contours=True)
    points = figure.axes[1].collections[0].get_paths()[0].vertices
    assert (points.min(0).tolist(), points.max(0).tolist()) == ([1.5, -0.5], [3.5, 2.5])
    assert not figure.axes[2].collections
    np.testing.assert_array_equal(figure.axes[2].images[0].get_array()[..., 0], 0.6 * mask[0])


@pytest.mark.parametrize("first", [False, True])
def test_slices_of_a_volume_keep_their_proportions(first):
    ids = np.random.default_rng(0).integers(0, 3, (1, 2, 5, 4))
    scores = np.moveaxis(np.eye(3)[ids], -1, 1 if first else -1)
    options = {"slices": [4, 0], "slice_axis": 1, "spacing": (3, 9, 1.5)}
    figure = kerasx.plot_segmentation(ids, ids, scores, channel_axis=1 if first else -1, **options)
    assert read_panel(figure, 2) == ids[0, :, 4].astype(str).tolist()
    assert read_panel(figure, 5) == ids[0, :, 0].astype(str).tolist()
    assert (figure.axes[0].get_aspect(), figure.axes[4].get_ylabel()) == (2, "slice 0")
