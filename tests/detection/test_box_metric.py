import coco
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask
from support import BACKEND, array, close, tensor, value_and_gradient, with_unknown_sizes

import kerasx
from kerasx import BoxAveragePrecision, box_average_precision
from kerasx.detection import box_curves, box_matching

SEEDS = st.integers(0, 10**6)
TRUE, FOUND = coco.scenes(0)
TWELVE = coco.twelve(coco.evaluated(TRUE, FOUND))
FORMATS = "xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw"


def twelve(y_true, y_pred, weights=None, box_format="xywh"):
    return box_average_precision(y_true, y_pred, weights, box_format=box_format, parts=True)


def converted(images, box_format, scale=1):
    def convert(x, y, w, h, *rest):
        box = {
            "xyxy": (x, y, x + w, y + h),
            "yxyx": (y, x, y + h, x + w),
            "xywh": (x, y, w, h),
            "center_xywh": (x + w / 2, y + h / 2, w, h),
            "center_yxhw": (y + h / 2, x + w / 2, h, w),
        }[box_format]
        return [*np.multiply(box, scale), *rest]

    return [[convert(*row) for row in rows] for rows in images]


@given(SEEDS, st.sampled_from([8.0, 7.3, 0.1]), st.booleans())
def test_it_equals_pycocotools_in_float64(seed, step, in_pieces):
    y_true, y_pred = coco.scenes(seed, step=step)
    expected = coco.twelve(coco.evaluated(y_true, y_pred))
    metric = BoxAveragePrecision("xywh", parts=True, check_values=step > 1)
    with pytest.MonkeyPatch.context() as patch:
        if in_pieces:
            patch.setattr(box_matching, "_PAIRS_AT_ONCE", 3)
            patch.setattr(box_curves, "_ENTRIES_AT_ONCE", 3)
        close(metric._resampler(y_true, y_pred)(np.ones((2, 6))), [expected] * 2, 1e-14, 0)
    close([array(x) for x in metric(y_true, [x.tolist() for x in y_pred]).values()], expected)


@given(SEEDS, st.lists(st.integers(0, 3), min_size=5, max_size=5))
def test_whole_weights_and_resamples_equal_repeated_images(seed, counts):
    pair, counts = coco.scenes(seed), [2, *counts]
    repeated = ([images[at] for at in np.repeat(range(6), counts)] for images in pair)
    expected = coco.twelve(coco.evaluated(*repeated))
    close(twelve(*pair, counts), expected)
    resample = BoxAveragePrecision("xywh", parts=True)._resampler(*pair)
    close(resample(np.array([counts, [4] * 6]))[0], expected, 1e-14, 0)


def test_options_and_curves():
    evaluation = coco.evaluated(TRUE, FOUND, iouThrs=np.array([0.3, 0.75]), maxDets=[1, 2])
    table = evaluation.eval["precision"][..., 0, -1]
    by_class = np.array([coco.mean(table[..., at]) for at in range(4)])
    rows = np.concatenate(TRUE)
    counts = np.bincount(rows[:, 4].astype(int), 1 - rows[:, 5])

    def made(**options):
        metric = BoxAveragePrecision(
            "xywh", iou_thresholds=[0.3, 0.75], max_detections=2, name="ap", **options
        )
        metric.update_state(TRUE, FOUND)
        return metric

    close(made().result(), np.nanmean(by_class))
    close(made().curves()[1], table[..., counts > 0].mean(-1))
    close(made(average="weighted").result(), np.nansum(by_class * counts) / counts.sum())
    close(made(average=None).curves()[1], np.moveaxis(np.where(table < 0, np.nan, table), -1, 0))
    merged = made(average=None)
    merged.reset_state()
    merged.merge_state(made(average=None))
    close([array(merged.result()[f"ap_{at}"]) for at in range(4)], by_class)
    close(made(average=None, class_names=list("abcde")).result()["ap_d"], by_class[3])
    parts = made(parts=True).result()
    assert "ap_50" not in parts
    close(parts["ap_75"], coco.mean(table[1]))
    close(parts["ap_recall_2"], coco.mean(evaluation.eval["recall"][..., 0, 1]))


def test_micro_is_one_class_with_an_image_for_each_class():
    apart = (
        [x[x[:, 4] == at] * (np.arange(x.shape[1]) != 4) for x in images for at in range(4)]
        for images in (TRUE, FOUND)
    )
    actual = box_average_precision(TRUE, FOUND, box_format="xywh", parts=True, average="micro")
    close(actual, coco.twelve(coco.evaluated(*apart)))


def test_every_form_of_input_gives_the_same():
    for name in FORMATS:
        close(twelve(converted(TRUE, name), converted(FOUND, name), None, name), TWELVE)
    shares = (converted(x, "yxyx", 1 / 128) for x in (TRUE, FOUND))
    close(twelve(*shares, None, "rel_yxyx"), TWELVE[[0, 1, 2, 6, 7, 8]])

    def as_dict(x, *keys):
        return {"boxes": x[..., :4], **{key: x[..., at] for at, key in enumerate(keys, 4)}}

    truth, found = coco.padded(TRUE, 7), coco.padded(FOUND, 16)
    of_truth = "labels", "iscrowd", "area"
    close(twelve(tensor(truth), tensor(found)), TWELVE)
    close(twelve(*(np.where(x[..., 4:5] < 0, 0, x) for x in (truth, found))), TWELVE)
    hub = as_dict(np.nan_to_num(abs(found), nan=9), "labels", "confidence")
    hub["num_detections"] = np.array(list(map(len, FOUND)))
    close(twelve(as_dict(truth, *of_truth), hub), TWELVE)
    dicts = [as_dict(x, *of_truth) for x in TRUE], [as_dict(x, "labels", "scores") for x in FOUND]
    close(twelve(*dicts), TWELVE)
    plain = [x[:, :5] for x in TRUE]
    expected = coco.twelve(coco.evaluated(plain, FOUND))
    close(twelve([as_dict(x, "labels") for x in plain], FOUND), expected)


def test_nothing_found_nothing_true_and_broken_predictions():
    truth, hit = [[[1, 1, 5, 5, 0]]], [1, 1, 5, 5, 0, 0.5]
    cases = [
        (truth, [[]], 0),
        ([[]], [[hit]], np.nan),
        (truth, [[hit, [5, 1, 1, 5, 0, 0.9]]], 0.5),
        (truth, [[hit, [np.nan, 1, 1, 5, 0, 0.9]]], np.nan),
        (truth, [[hit, [1, 1, 1, 5, 0, np.nan]]], np.nan),
    ]
    for y_true, y_pred, expected in cases:
        close(box_average_precision(y_true, y_pred, box_format="xyxy"), expected)


BOX = [2, 2, 5, 5]


@pytest.mark.parametrize(
    ("y_true", "y_pred", "options", "message"),
    [
        ([[[9, 9, 5, 5, 0]]], [[]], {}, "inverted corners .*box_format='xyxy'.*xywh"),
        ([[[*BOX, 0]]], [[]], {"box_format": "rel_xyxy"}, "holds pixels.*Pass 'xyxy'"),
        ([[[*BOX, 0]]], [[[*BOX, 0.9, 0]]], {}, "y_pred holds a class .*box, class, score"),
        ([[[*BOX, 0, 0.9]]], [[]], {}, "swap the arguments"),
        ([[[*BOX, np.nan]]], [[]], {}, "NaN"),
        ([[[*BOX, 2]]], [[]], {"num_classes": 2}, "class above 1"),
        ([[*BOX, 0]], [[]], {}, r"pass \[boxes\]"),
        ([[], []], [[]], {}, "2 images and y_pred 1"),
        ([[]], {"boxes": [[BOX]], "labels": [[0]]}, {}, "'confidence' or 'scores'"),
        ([{"boxes": [BOX], "labels": [0, 1]}], [[]], {}, "one value per box"),
        ([[]], [[]], {"sample_weight": [-1]}, "negative"),
    ],
)
def test_bad_input_is_named(y_true, y_pred, options, message):
    with pytest.raises(ValueError, match=message):
        box_average_precision(y_true, y_pred, **{"box_format": "xyxy", **options})


random = np.random.default_rng(0)
SCATTERED = np.dstack([random.uniform(0, 400, (20, 3, 2)), random.uniform(20, 90, (20, 3, 3))])
SCATTERED[..., 4] = 0
SEEN = np.dstack([SCATTERED, random.random((20, 3))])


@pytest.mark.parametrize(
    ("stated", "true", "predicted", "message"),
    [
        ("xywh", ["xyxy"], ["xyxy"], "seems to hold corners, though box_format='xywh'"),
        ("xyxy", ["xyxy"], ["xywh"], "y_pred seems to be in the format 'xywh'"),
        ("xyxy", ["xyxy"], ["yxyx"], "y_pred seems to be in the format 'yxyx'"),
        ("xywh", ["center_xywh"], ["xywh"], "y_true seems to be in the format 'center_xywh'"),
        ("xyxy", ["xyxy"], ["xyxy", 1 / 500], "y_pred holds shares of the image.*'xyxy'"),
        ("xyxy", ["xyxy", 1 / 500], ["xyxy", 1 / 500], "pass a 'rel_' format"),
    ],
)
def test_a_set_shows_a_wrong_format(stated, true, predicted, message):
    with pytest.raises(ValueError, match=message):
        twelve(converted(SCATTERED, *true), converted(SEEN, *predicted), None, stated)


def test_poor_models_and_large_objects_are_no_wrong_format():
    random = np.random.default_rng(1)
    for name in FORMATS:
        for boxes in random.normal(0, [[[[0.1]]], [[[1]]], [[[99]]], [[[0]]]], (4, 20, 3, 4)):
            untrained = np.dstack([boxes, SEEN[..., 4:]])
            assert array(twelve(converted(SCATTERED, name), untrained, None, name))[0] < 0.05
    sides = random.uniform(0.35, 0.9, (200, 1, 2))
    centred = np.dstack([(1 - sides) / 2, sides, np.zeros((200, 1))])
    found = np.dstack([centred, np.ones((200, 1))])
    close(box_average_precision(centred, found, box_format="xywh"), 1)
    # An untrained sigmoid gives this, which as a centre and a size would fit most of them.
    found[..., :4] = 0.5
    close(box_average_precision(converted(centred, "xyxy"), found, box_format="rel_xyxy"), 0)


@pytest.mark.slow
@pytest.mark.each_backend
def test_a_compiled_fit_scores_batches_of_any_number_of_slots():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 2

        def __getitem__(self, at):
            own = slice(3 * at, 3 * at + 3)
            return coco.padded(FOUND[own], 16 + at), coco.padded(TRUE[own], 7 + 2 * at)

    model = keras.Sequential([keras.Input((None, 6)), keras.layers.Identity()])
    model.add_weight((), "zeros")
    metric = BoxAveragePrecision("xywh", parts=True, name="ap", max_rows=160)
    model.compile(
        "sgd",
        lambda *_: 0 * keras.ops.sum(model.weights[0]),
        metrics=[metric],
        jit_compile=BACKEND != "torch",
    )
    y_pred, y_true = (np.tile(x, (24, 1, 1)) for x in Batches()[0])
    stop = keras.callbacks.EarlyStopping("val_ap")
    logs = model.fit(y_pred, y_true, 36, 3, 0, [stop], validation_data=Batches()).history
    assert "ap" not in logs
    close([logs[f"val_{key}"][-1] for key in metric.result()], TWELVE)
    y_true[0, 0, 2] = -3
    with pytest.raises(Exception, match="negative side, in box_format='xywh'"):
        model.evaluate(y_pred[:3], y_true[:3], verbose=0)


def test_bootstrap_takes_lists():
    table = kerasx.bootstrap(
        BoxAveragePrecision("xywh", parts=True), TRUE, FOUND, num_resamples=200
    )
    close([row["value"] for row in table], TWELVE)
    assert table[0]["low"] < TWELVE[0] < table[0]["high"]


@pytest.mark.each_backend
def test_box_iou():
    true, found = SCATTERED[:4, :, :4] + [0, 0, 200, 200], SEEN[4:8, :2, :4] + [0, 0, 200, 200]
    expected = [mask.iou(b, a, [0] * 3).T for a, b in zip(true, found, strict=True)]
    for name in FORMATS:
        pair = (tensor(np.float32(converted(x, name))) for x in (true, found))
        close(with_unknown_sizes(lambda a, b, x=name: kerasx.box_iou(a, b, x), *pair), expected)
    close(kerasx.box_iou([[-1] * 4, [0] * 4], [[0] * 4, [2, 2, -3, -3]], "xywh"), np.zeros((2, 2)))
    assert tuple(kerasx.box_iou([], [BOX]).shape) == (0, 1)
    _, gradient = value_and_gradient(
        lambda a, b, _: kerasx.box_iou(a, b)[0, 0], [[0, 0, 4, 4]], np.float32([[1, 1, 3, 3]])
    )
    close(gradient, [[-1 / 8, -1 / 8, 1 / 8, 1 / 8]])
    with pytest.raises(ValueError, match="box_format='xyxy'"):
        kerasx.box_iou([[9, 9, 5, 5]], [BOX])
    with pytest.raises(ValueError, match=r"box\[None\]"):
        kerasx.box_iou(BOX, [BOX])
