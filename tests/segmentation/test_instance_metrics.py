import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from support import BACKEND, close

import kerasx

SHAPE = (2, 6, 8)


def maps(seed=0):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 6, SHAPE)
    noisy = np.where(random.random(SHAPE) < 0.35, random.integers(0, 7, SHAPE), truth)
    return truth, np.append(0, 1 + random.permutation(6))[noisy]


def reference(truth, prediction, threshold=0.5, weights=None, void=None):
    """Panoptic, segmentation and recognition quality, from a mask per object."""
    matched = objects = total = 0
    weights = np.ones(truth.shape) if weights is None else weights
    if void is not None:
        weights = weights * (truth != void)
    for t, p, w in zip(truth, prediction, weights, strict=True):
        true, found = ([(x == i) & (w > 0) for i in set(x[w > 0]) - {0}] for x in (t, p))
        ious = np.array([[w[a & b].sum() / w[a | b].sum() for b in found] for a in true])
        objects += sum(w[mask].mean() for mask in true + found)
        rows, columns = linear_sum_assignment((ious > threshold) * (100 + ious), maximize=True)
        for j, mask in enumerate(found):
            is_mostly_void = ((p == p[mask][0]) & (t == void)).sum() > mask.sum()
            objects -= w[mask].mean() * (is_mostly_void and ious[:, j].max() <= threshold)
        for i, j in zip(rows, columns, strict=True):
            weight = (w[true[i]].mean() + w[found[j]].mean()) * (ious[i, j] > threshold)
            matched, total = matched + weight, total + weight * ious[i, j]
    return np.array([total / objects, total / matched if matched else 0, matched / objects])


@given(st.integers(0, 1000), st.sampled_from([0, 0.1, 0.5, 0.6]), st.booleans())
def test_against_masks(seed, threshold, weighted):
    weights = np.random.default_rng(seed).integers(0, 5, SHAPE) / 2 if weighted else None
    batch = *maps(seed), weights
    expected = reference(*maps(seed), threshold, weights)
    close(kerasx.panoptic_quality(*batch, iou_threshold=threshold, parts=True), expected)
    close(kerasx.object_f1_score(*batch, iou_threshold=threshold), expected[2])


def test_against_torchmetrics():
    import torch
    from torchmetrics.detection import PanopticQuality

    ours = kerasx.PanopticQuality(parts=True)
    theirs = PanopticQuality({1}, {0}, return_sq_and_rq=True, return_per_class=True)
    for truth, prediction in map(maps, range(10)):
        ours.update_state(truth, prediction)
        theirs.update(*(torch.tensor(np.stack([x > 0, x], -1)) for x in (prediction, truth)))
    assert list(ours.result()) == [
        "panoptic_quality",
        "panoptic_quality_segmentation",
        "panoptic_quality_recognition",
    ]
    close(keras.ops.stack(list(ours.result().values())), theirs.compute()[0].numpy())


def test_per_sample_and_sample_weights():
    truth, prediction = maps()
    each = [reference(truth[[at]], prediction[[at]]) for at in range(2)]
    actual = kerasx.panoptic_quality(truth, prediction, [1, 3], per_sample=True, parts=True)
    close(actual, np.average(each, 0, [1, 3]))
    expected = reference(truth, prediction, weights=np.ones(SHAPE) * [[[1]], [[3]]])
    close(kerasx.panoptic_quality(truth, prediction, [1, 3], parts=True), expected)


@pytest.mark.parametrize(
    ("dtype", "start"),
    [("int32", 2**31 - 9), ("uint32", 2**32 - 9), ("uint64", 2**64 - 9), ("float64", 2**40)],
)
def test_large_neighbouring_ids_stay_apart(dtype, start):
    truth, prediction = maps()
    large = [(x.astype(dtype) + start) * (x > 0) for x in (truth, prediction)]
    close(kerasx.panoptic_quality(*large), reference(truth, prediction)[0])
    expected = reference(truth, prediction, void=2)[0]
    close(kerasx.panoptic_quality(*large, ignore_class=start + 2), expected)


@pytest.mark.each_backend
def test_large_ids_in_tensors():
    truth, prediction = maps()
    dtype, start = ("uint32", 2**32 - 9) if BACKEND == "jax" else ("int64", 2**62)
    large = [(x.astype(dtype) + start) * (x > 0) for x in (truth, prediction)]
    large = [keras.ops.convert_to_tensor(x, dtype) for x in large]
    close(kerasx.panoptic_quality(*large), reference(truth, prediction)[0])
    expected = reference(truth, prediction, void=2)[0]
    close(kerasx.panoptic_quality(*large, ignore_class=start + 2), expected)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
def test_a_void_id_that_the_dtype_cannot_hold_hides_nothing(dtype):
    truth, prediction = maps()
    ids = keras.ops.convert_to_tensor(truth, dtype)
    actual = kerasx.panoptic_quality(ids, prediction, ignore_class=[-255, 2**32 + 1])
    close(actual, reference(truth, prediction)[0])


def test_empty_and_unlabelled_maps():
    nothing = np.zeros(SHAPE, int)
    close(kerasx.panoptic_quality(nothing, nothing, parts=True), [1, 1, 1])
    close(kerasx.panoptic_quality(nothing, nothing + 1, parts=True), [0, 0, 0])
    metric = kerasx.PanopticQuality(ignore_class=-1, per_sample=True)
    close(metric(nothing - 1, nothing + 1), 0)
    close(metric(nothing + 3, nothing + 1), 1)


def test_an_iou_at_the_threshold_is_no_match():
    batch = [[1, 1, 1, 1, 1]], [[2, 2, 2, 0, 0]]
    close(kerasx.object_f1_score(*batch, channel_axis=None, iou_threshold=0.6), 0)
    close(kerasx.object_f1_score(*batch, channel_axis=None, iou_threshold=0.59), 1)


def test_a_non_finite_prediction_gives_nan():
    assert keras.ops.isnan(kerasx.panoptic_quality(maps()[0], np.full(SHAPE, np.nan)))


def test_mistakes():
    truth, prediction = maps()
    for arguments, options, message in [
        ((truth - 1, prediction), {}, "y_true holds -1.*ignore_class=-1"),
        ((truth, prediction / 8), {}, "y_pred holds 0.75, but instance ids are whole"),
        ((truth, np.float32(prediction + 2**24)), {}, "float32 cannot tell"),
        ((truth, np.eye(7)[prediction]), {}, "one instance id per position"),
        ((truth[0], prediction[0]), {}, r"ids\[None\]"),
        ((truth, prediction[:, :3]), {}, "y_true has shape"),
        ((truth, prediction), {"ignore_class": 0}, "background"),
        ((truth, prediction), {"iou_threshold": 50}, "iou_threshold must be"),
    ]:
        with pytest.raises(ValueError, match=f"PanopticQuality: .*{message}"):
            kerasx.panoptic_quality(*arguments, **options)


def test_one_hot_maps_are_not_taken_for_volumes():
    maps = np.eye(2)[np.eye(4, dtype=int)[None]]
    with pytest.raises(ValueError, match="volumes or one-hot maps"):
        kerasx.panoptic_quality(maps, maps)


def test_float64_arrays_are_exact_and_checked():
    truth, prediction = maps()
    large = [(x + 2.0**24) * (x > 0) for x in (truth, prediction)]
    close(kerasx.panoptic_quality(*large), reference(truth, prediction)[0])
    with pytest.raises(ValueError, match="whole numbers"):
        kerasx.panoptic_quality(np.where(truth == 1, 0.5, large[0]), large[1])


@pytest.mark.skipif(BACKEND == "jax", reason="JAX has no 64-bit tensors by default")
@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize("channel_axis", [None, 1, -1])
@pytest.mark.each_backend
def test_ids_that_share_32_bits_stay_apart(dtype, channel_axis):
    truth, prediction = maps()
    large = [((x + 2**12) * 2**32 * (x > 0)).astype(dtype) for x in (truth, prediction)]
    if dtype == "float64":
        large = [(x + 2.0**40) * (x > 0) for x in (truth, prediction)]
    void = int(large[0][truth == 2][0])
    if channel_axis:
        large = [np.expand_dims(x, channel_axis) for x in large]
    large = [keras.ops.convert_to_tensor(x, dtype) for x in large]
    weights = np.random.default_rng(0).random(SHAPE) > 0.2
    actual = kerasx.panoptic_quality(*large, weights, channel_axis=channel_axis, ignore_class=void)
    close(actual, reference(truth, prediction, weights=1.0 * (weights & (truth != 2)))[0])


def test_large_ids_without_background():
    close(kerasx.panoptic_quality(np.array([[[1, 1, 2, 2]]]) + 2**40, [[[5, 5, 7, 7]]]), 1)


@pytest.mark.parametrize("function", [kerasx.panoptic_quality, kerasx.object_f1_score])
def test_an_object_mostly_on_void_is_not_false(function):
    truth = [[[1, 1, 0, 0, 9, 9, 9, 9]]]
    close(function(truth, [[[1, 1, 0, 2, 2, 2, 2, 2]]], ignore_class=9), 1)
    close(function(truth, [[[1, 1, 2, 2, 2, 2, 0, 0]]], ignore_class=9), 2 / 3)  # Half is not most.


def test_ignore_empty_leaves_out_maps_without_an_object():
    truth, prediction = np.zeros((2, 4, 2, 2), int)
    truth[0, 0, 0] = prediction[1, 0, 0] = 1
    close(kerasx.panoptic_quality(truth, prediction, per_sample=True), 0.5)
    close(kerasx.panoptic_quality(truth, prediction, per_sample=True, ignore_empty=True), 0)
    prediction[0] = truth[0]
    close(kerasx.object_f1_score(truth, prediction, ignore_empty=True), 1)


def test_a_long_chain_of_contested_objects():
    truth, prediction = (1 + (np.arange(300_000)[None, None] + shift) // 2 for shift in (0, 1))
    # Every true object gets one of the two beside it. The first and the last predicted are single.
    close(kerasx.object_f1_score(truth, prediction, iou_threshold=0.1), 300_000 / 300_001)


@pytest.mark.parametrize("connectivity", [1, 8])
def test_scores_are_numbered_as_scipy_does(connectivity):
    from scipy import ndimage

    random = np.random.default_rng(0)
    truth = random.random((2, 12, 12)) < 0.3
    logits = (truth - 0.5 + 0.3 * random.normal(size=truth.shape))[..., None]
    structure = ndimage.generate_binary_structure(2, min(connectivity, 2))
    maps = [[ndimage.label(x, structure)[0] for x in y] for y in (truth, logits[..., 0] > 0)]
    expected = float(kerasx.panoptic_quality(*map(np.array, maps)))
    assert 0 < expected < 1
    forms = [
        (logits, {"from_logits": True}),
        (0.8 / (1 + np.exp(-logits)), {"threshold": 0.4}),
        (logits[..., 0] > 0, {}),
        (np.stack([-logits[..., 0], logits[..., 0]], 1), {"channel_axis": 1}),
    ]
    for y_pred, options in forms:
        close(
            kerasx.panoptic_quality(truth, y_pred, connectivity=connectivity, **options), expected
        )
    with pytest.raises(ValueError, match="from_logits=True"):
        kerasx.panoptic_quality(truth, logits, connectivity=connectivity)


def test_objects_of_different_classes_do_not_match():
    truth, predicted = np.array([[[1, 1, 2, 0, 1]]]), np.array([[[1, 1, 2, 0, 2]]])
    close(kerasx.object_f1_score(truth, np.eye(3)[predicted], connectivity=1), 4 / 6)


def test_the_mean_over_thresholds():
    truth, predicted = [[[1, 1, 1, 2, 2, 3]]], [[[1, 1, 0, 2, 2, 0]]]
    # Up to 0.65 two of three objects match. Above it one does, and one is false.
    close(kerasx.object_average_precision(truth, predicted), (4 * 2 / 3 + 6 * 1 / 4) / 10)
    close(kerasx.object_f1_score(truth, predicted, iou_threshold=[0.5, 0.9]), (4 / 5 + 2 / 5) / 2)


def test_a_volume_of_masks_is_not_read_as_classes():
    volume = np.zeros((1, 4, 4, 4), int)
    volume[0, :2, :2, :2] = 1
    with pytest.raises(ValueError, match="channel_axis=None"):
        kerasx.object_f1_score(volume, volume, connectivity=1)
    assert kerasx.object_f1_score(volume, volume, connectivity=26, channel_axis=None) == 1
