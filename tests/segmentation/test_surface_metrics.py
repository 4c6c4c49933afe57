"""Surface metrics against MONAI, by the host's search and by the distance transform."""

import keras
import monai.metrics
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist
from support import array, close

import kerasx
from kerasx.backend import backend

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
IDS = {"sparse_y_pred": True, "num_classes": 3}


@pytest.fixture(params=["search", "transform"], scope="module")
def path(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "reaches_host", lambda: request.param == "search")
        yield


def blobs(seed, shape):
    """Two related batches of smooth regions, in which each of three classes occurs."""
    random = np.random.default_rng(seed)
    field, noise = ndimage.gaussian_filter(
        random.normal(size=(2, 2, *shape)), [0, 0] + [1.5] * len(shape)
    )
    return [
        np.array([np.digitize(x, np.quantile(x, [0.5, 0.8])) for x in batch])
        for batch in (field, field + noise)
    ]


def for_monai(*batches):
    return [torch.tensor(np.moveaxis(np.eye(3)[ids], -1, 1)) for ids in reversed(batches)]


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize(
    ("shape", "spacing"), [((14, 17), (2.0, 0.5)), ((7, 9, 8), (2.5, 0.7, 1.1))]
)
@settings(max_examples=5)
@given(seed=st.integers(0, 1000), percentile=st.sampled_from([None, 95, 62.5]))
def test_matches_monai(shape, spacing, seed, percentile):
    batches = blobs(seed, shape)
    theirs, options = for_monai(*batches), {"spacing": spacing, "average": None, **IDS}
    close(
        kerasx.hausdorff_distance(*batches, percentile=percentile, **options),
        monai.metrics.compute_hausdorff_distance(*theirs, percentile=percentile, spacing=spacing),
    )
    close(
        kerasx.average_surface_distance(*batches, **options),
        monai.metrics.compute_average_surface_distance(*theirs, symmetric=True, spacing=spacing),
    )
    close(
        kerasx.surface_dice(*batches, tolerance=[1.2, 2], **options),
        monai.metrics.compute_surface_dice(*theirs, [1.2, 2], spacing=spacing),
    )


@given(st.integers(0, 1000), st.sampled_from([(9,), (6, 7), (1, 5), (4, 5, 3)]))
def test_directed_sets_match_brute_force(seed, shape):
    masks = np.random.default_rng(seed).random((2, *shape)) > 0.3
    masks[(slice(None), *[0] * len(shape))] = True
    spacing = np.array([0.5, 2, 1.3][: len(shape)])
    table = cdist(*(np.argwhere(x & ~ndimage.binary_erosion(x)) * spacing for x in masks))
    found = kerasx.surface_distances(*masks, spacing)
    close(found.true_to_pred, table.min(1))
    close(found.pred_to_true, table.min(0))


def test_large_masks_which_are_searched_in_threads():
    masks = [ids[0] == 2 for ids in blobs(0, (60, 60, 60))]
    edges = [mask & ~ndimage.binary_erosion(mask) for mask in masks]
    found = kerasx.surface_distances(*masks, spacing=(2, 1, 0.5))
    for distances, own, other in zip(found, edges, edges[::-1], strict=True):
        close(distances, ndimage.distance_transform_edt(~other, (2, 1, 0.5))[own])


def test_directed_sets_of_an_empty_mask():
    to_pred, to_true = kerasx.surface_distances([[0, 1]], [[0, 0]])
    assert (to_pred.tolist(), to_true.tolist()) == ([np.inf], [])
    assert [len(x) for x in kerasx.surface_distances([0, 0], [0, 0])] == [0, 0]


LINE = np.zeros((1, 3, 32, 1), "float32")
LINE[0, 1, 1:11] = 1
OUTLIER, EMPTY = LINE.copy(), 0 * LINE
OUTLIER[0, 1, 30] = 1


@pytest.mark.usefixtures("path")
def test_one_outlier():
    close(kerasx.hausdorff_distance(LINE, OUTLIER), 20)
    close(kerasx.hausdorff_distance(LINE, OUTLIER, percentile=95), 10, atol=1e-4)
    close(kerasx.hausdorff_distance(LINE, OUTLIER, percentile=95, pooled=True), 0, atol=1e-4)
    close(kerasx.average_surface_distance(LINE, OUTLIER), 20 / 21)
    close(kerasx.surface_dice(LINE, OUTLIER, tolerance=1), 0.952381)
    close(kerasx.surface_dice(LINE, OUTLIER, tolerance=6, spacing=0.3), 1)


@pytest.mark.usefixtures("path")
def test_empty_masks():
    close(kerasx.hausdorff_distance(LINE, EMPTY, spacing=(8, 1)), 40)
    close(kerasx.average_surface_distance(EMPTY, LINE, missing_distance=7), 7)
    close(kerasx.surface_dice(LINE, EMPTY, tolerance=100), 0)
    close(kerasx.hausdorff_distance(EMPTY, EMPTY), 0)
    close(kerasx.surface_dice(EMPTY, EMPTY, tolerance=1), 1)
    assert np.isnan(array(kerasx.hausdorff_distance(EMPTY, EMPTY, average=None))).all()
    for empty_score, expected in ((None, 20), (4, 12)):
        metric = kerasx.HausdorffDistance(empty_score=empty_score)
        metric.update_state(EMPTY, EMPTY)
        close(metric(LINE, OUTLIER), expected)


@pytest.mark.usefixtures("path")
def test_a_spacing_per_sample():
    truth, prediction = np.zeros((2, 2, 6, 6, 1))
    truth[:, 1, 1] = prediction[:, 4, 5] = 1
    table = kerasx.hausdorff_distance(truth, prediction, spacing=[[2, 0.5], [1, 1]], average=None)
    close(table, [[6.324555], [5]])


@pytest.mark.usefixtures("path")
def test_background_void_weights_and_channels():
    batches = blobs(0, (14, 17))
    table = monai.metrics.compute_hausdorff_distance(*for_monai(*batches), True).numpy()
    # A third sample is wholly void.
    padded = [np.concatenate([x, x[:1] * 0 + v]) for x, v in zip(batches, (9, 1), strict=True)]
    options = {
        "spacing": (1, 1),
        "ignore_class": 9,
        "target_class_ids": [2, 0],
        "class_weights": [1, 1, 3],
        **IDS,
    }
    expected = np.average(table @ [0.25, 0, 0.75], weights=[1, 2])
    close(kerasx.hausdorff_distance(*padded, [1, 2, 5], **options), expected)
    metric = kerasx.HausdorffDistance(multilabel=True, average=None, class_names=["a", "b", "c"])
    result = metric(*(np.eye(3)[x] for x in batches))
    close([float(result[f"hausdorff_distance_{name}"]) for name in "abc"], table.mean(0))


def test_ids_past_255_stay_apart():
    options = {"sparse_y_pred": True, "num_classes": 300, "target_class_ids": [1, 257]}
    options["spacing"] = (1, 1)
    table = kerasx.hausdorff_distance([[[1, 0, 257]]], [[[257, 1, 0]]], average=None, **options)
    close(table, [[1, 2]])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: kerasx.HausdorffDistance(0.95), "95 for HD95"),
        (lambda: kerasx.HausdorffDistance(spacing=[[1, 1]]), "spacing must be"),
        (lambda: kerasx.hausdorff_distance(LINE, LINE, spacing=(1, 1, 1)), "2 spatial axes"),
        (lambda: kerasx.hausdorff_distance(LINE, LINE, spacing=[[1, 1]] * 2), "per sample"),
        (lambda: kerasx.hausdorff_distance(LINE, LINE, spacing=[[1, 0]]), "above 0"),
        (lambda: kerasx.hausdorff_distance(LINE, LINE, LINE / 2), "other than 0 and 1"),
        (lambda: kerasx.hausdorff_distance([0, 1], [0, 1]), "0 spatial axes"),
        (lambda: kerasx.hausdorff_distance(LINE[0], LINE[0]), "without a batch axis"),
        (lambda: kerasx.surface_dice(LINE, LINE, tolerance=[1, 2, 3]), "tolerance has 3"),
        (lambda: kerasx.surface_distances([0, 255], [0, 1]), "holds 255"),
        (lambda: kerasx.surface_distances([0, 1], [0, 1, 1]), "one shape"),
    ],
)
def test_bad_use(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def visible_edges(mask, void):
    return np.argwhere(mask & ~void & ~ndimage.binary_erosion(mask | void))


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("multilabel", [False, True])
def test_a_face_that_only_void_makes_is_no_surface(multilabel):
    truth, void = np.zeros((2, 12, 14, 12), bool)
    truth[2:10, 2:10, 2:10], void[3:8:2] = True, True
    prediction = np.roll(truth, 3, 1)
    apart = cdist(visible_edges(truth, void), visible_edges(prediction, void))
    distances = np.concatenate([apart.min(0), apart.min(1)])
    batch = np.where(void, 255, truth)[None, ..., None], prediction[None, ..., None] * 1.0
    options = {"ignore_class": 255, "multilabel": multilabel}
    close(kerasx.surface_dice(*batch, tolerance=1, **options), np.mean(distances <= 1))
    close(kerasx.average_surface_distance(*batch, **options), distances.mean())


@pytest.mark.usefixtures("path")
def test_an_object_that_void_outlines_is_not_missed():
    truth, prediction = np.zeros((2, 1, 9, 9, 1))
    truth[0, 1:6, 1:6], truth[0, 2:5, 2:5] = 255, 1
    prediction[0, 2:5, 2:7] = 1
    close(kerasx.hausdorff_distance(truth, prediction, ignore_class=255), 2)


def all_scores(truth, prediction, surface):
    batch = truth[None, ..., None], prediction[None, ..., None] * 1.0
    options = {"ignore_class": 255, "surface": surface}
    scores = [
        kerasx.hausdorff_distance(*batch, **options),
        kerasx.hausdorff_distance(*batch, percentile=95, **options),
        kerasx.average_surface_distance(*batch, **options),
        kerasx.surface_dice(*batch, tolerance=1, **options),
    ]
    if backend.reaches_host():
        scores.append(kerasx.lesion_wise_hausdorff_distance(*batch, **options))
    return [float(x) for x in scores]


@pytest.fixture(params=[("pixels", True), ("pixels", False), ("area", True)], ids=str)
def surface(request, monkeypatch):
    name, on_host = request.param
    monkeypatch.setattr(backend, "reaches_host", lambda: on_host)
    return name


def outlined(name):
    """An object, and where its outline has a gap."""
    rows, columns = np.ogrid[-30:31, -30:31]
    square = (abs(rows) < 20) & (abs(columns) < 20)
    shapes = {
        "square": square,
        "disc": np.hypot(rows, columns) < 20,
        "corner": square & ((rows < 5) | (columns < 5)),
        "near the border": np.roll(square, -10, 0),
        "cube": np.pad(np.ones((9, 9, 9), bool), 9),
    }
    middle = len(shapes[name]) // 2
    return shapes[name], np.s_[..., middle - 1 : middle + 2, :middle]


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("square", 1),
        ("square", 7),
        ("square", 9),
        ("disc", 4),
        ("corner", 3),
        ("near the border", 1),
        ("cube", 2),
    ],
)
def test_an_outline_with_or_without_a_gap_scores_as_no_void(name, width, surface):
    mask, gap = outlined(name)
    prediction = ndimage.binary_erosion(mask)
    ring = ndimage.binary_dilation(mask, np.ones((3,) * mask.ndim), width) & ~mask
    expected = all_scores(mask * 1, prediction, surface)
    assert 1 <= expected[1] <= 2
    close(all_scores(np.where(ring, 255, mask), prediction, surface), expected)
    ring[gap] = False
    close(all_scores(np.where(ring, 255, mask), prediction, surface), expected)


@pytest.mark.each_backend
@pytest.mark.full_matrix("jax")
def test_each_sample_and_class_has_its_own_outlines(surface):
    mask, gap = outlined("square")
    ring = ndimage.binary_dilation(mask) & ~mask
    ring[gap] = False
    truth = np.stack([np.where(ring, 255, mask), mask * 2, mask * 2])
    prediction = np.stack([ndimage.binary_erosion(mask), mask * 2, np.roll(mask, 3, 0) * 2])
    options = {"ignore_class": 255, "spacing": (1, 1), "surface": surface, **IDS}
    close(kerasx.hausdorff_distance(truth, prediction, percentile=95, **options), (1 + 0 + 3) / 3)


def test_an_outline_of_one_side_and_a_prediction_that_crosses_it(surface):
    mask, _ = outlined("square")
    truth = mask * 1
    truth[11:50, 10] = 255
    for prediction in ndimage.binary_erosion(mask), ndimage.binary_dilation(mask, iterations=3):
        close(all_scores(truth, prediction, surface), all_scores(mask * 1, prediction, surface))


@pytest.mark.parametrize("beyond", [0, 5])
def test_deep_void_hides_the_surface_whatever_its_width(beyond, surface):
    for width in 8, 64:
        truth, prediction = np.zeros((2, 60, 30 + width + beyond), int)
        truth[10:40, :30], prediction[10:40, :30] = 1, 1
        prediction[50, 29] = 1  # The nearest label would draw this speck through the void.
        truth[:, 30 : 30 + width] = 255
        scores = all_scores(truth, prediction, surface)
        close(scores[0], 11)
        if width == 8:
            narrow = scores
        close(scores, narrow)
    if surface == "pixels":
        close(scores[2], 11 / (2 * (30 + 30 + 28) + 1))


@pytest.mark.usefixtures("path")
def test_a_wholly_ignored_or_empty_channel():
    truth = np.zeros((2, 8, 8, 2))
    truth[:, 1:4, 1:4] = 1
    prediction = np.roll(truth, 2, 1)
    options = {"multilabel": True, "ignore_class": 255, "empty_score": 0, "average": None}
    for second, more in (255, {}), (0, {"ignore_empty": True}):
        truth[1, ..., 1] = second
        result = kerasx.HausdorffDistance(**options, **more)(truth, prediction)
        close([float(x) for x in result.values()], [2, 2])


@pytest.mark.parametrize("spacing", [None, 2])
def test_a_volume_without_a_batch_axis_is_named(spacing):
    volume = np.ones((3, 4, 5), int)
    with pytest.raises(ValueError, match=r"volume\[None\].*spacing=\(1, 1\)"):
        kerasx.hausdorff_distance(volume, volume, spacing=spacing, **IDS)
    close(kerasx.hausdorff_distance(volume, volume, spacing=(1, 1), **IDS), 0)


@pytest.mark.slow
@pytest.mark.each_backend
def test_in_a_model_the_first_of_three_axes_is_the_batch():
    truth, x = np.zeros((2, 2, 6, 6), "float32")
    truth[:, 2, 1] = x[:, 2, 4] = 1
    model = keras.Sequential([keras.Input((6, 6)), keras.layers.Identity()])
    model.compile(loss="mse", metrics=[kerasx.HausdorffDistance(channel_axis=None)])
    close(kerasx.preflight(model, x, truth)["hausdorff_distance"], 3)
    close(model.evaluate(x, truth, verbose=0)[1], 3)
