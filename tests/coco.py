"""Runs pycocotools on arrays of xywh boxes, and makes such arrays."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def as_json(y_true, y_pred):
    """What COCO's two files would hold."""

    def entries(images):
        for image, rows in enumerate(images):
            for x, y, w, h, kind, *rest in np.asarray(rows, float).tolist():
                if kind >= 0:
                    yield {"image_id": image, "category_id": int(kind), "bbox": [x, y, w, h]}, rest

    truth = [
        {
            **x,
            "id": at,
            "iscrowd": int(rest[0]) if rest else 0,
            "area": rest[1] if rest[1:] else x["bbox"][2] * x["bbox"][3],
        }
        for at, (x, rest) in enumerate(entries(y_true), 1)
    ]
    results = [{**x, "score": rest[0]} for x, rest in entries(y_pred)]
    classes = range(max(x["category_id"] for x in truth) + 1)
    images, categories = ([{"id": at} for at in ids] for ids in (range(len(y_true)), classes))
    return {"info": {}, "images": images, "categories": categories, "annotations": truth}, results


def evaluated(y_true, y_pred, **params):
    truth = COCO()
    truth.dataset, results = as_json(y_true, y_pred)
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        vars(evaluation.params).update(params)
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def mean(values):
    return values[values > -1].mean() if (values > -1).any() else np.nan


def twelve(evaluation):
    """The `stats`, or with other `params` only the AP. No score is NaN."""
    if evaluation.params.maxDets != [1, 10, 100]:
        return np.array([mean(evaluation.eval["precision"][..., 0, -1])])
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.summarize()
    return np.where(evaluation.stats < 0, np.nan, evaluation.stats)


def scenes(seed, images=6, step=8.0):
    """Lists per image, some empty. On a grid of this `step`, IoUs tie and meet the thresholds."""
    random, y_true, y_pred = np.random.default_rng(seed), [], []
    for image in range(images):
        count, found = random.integers(1 if image == 0 else 0, [7, 16])
        boxes = step * np.hstack(
            [random.integers(0, 4, (7, 2)), random.choice([3, 4, 5, 12], (7, 2))]
        )
        boxes[1] = boxes[0] + step * random.integers(0, 2, 4)
        classes, crowds = random.choice([0, 0, 1, 3], 7), random.random(7) < 0.2
        areas = boxes[:, 2] * boxes[:, 3] * random.choice([1, 0.6], 7)
        y_true.append(np.column_stack([boxes, classes, crowds, areas])[:count])
        near = random.integers(0, min(count + 1, 7), found)
        moved = boxes[near] + step * random.choice([0, 0, 0, 0, 1, -1], (found, 4))
        named = np.where(random.random(found) < 0.15, 2, classes[near])
        y_pred.append(np.column_stack([moved, named, random.integers(1, 6, found) / 5]))
    return y_true, y_pred


def padded(images, slots):
    """Padding may hold anything but its class."""
    batch = np.full((len(images), slots, images[0].shape[1]), np.nan, "float32")
    batch[..., 4] = -1
    for own, rows in zip(batch, images, strict=True):
        own[: len(rows)] = rows
    return batch
