"""Box AP against pycocotools and its faster rewrites."""

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import BACKEND, Peer, Race

import kerasx

CLASSES, DETECTIONS = 80, 100


def detections(images: int) -> tuple[list[Any], Any]:
    """About seven objects an image, as in COCO. A third of the detections lie near one."""
    random = np.random.default_rng(0)

    def boxes(count: int) -> Any:
        corners, sides = random.uniform(0, 400, (count, 2)), 2 ** random.uniform(3, 8, (count, 2))
        return np.column_stack([corners, sides, random.integers(0, CLASSES, count)])

    y_true, y_pred = [], []
    for count in random.integers(1, 14, images):
        true, found = boxes(count), boxes(DETECTIONS)
        near = true[random.integers(0, count, DETECTIONS // 3)]
        near[:, :4] += random.normal(0, 0.1, (len(near), 4)) * near[:, [2, 3, 2, 3]]
        found[: len(near)] = near
        scores = random.random(DETECTIONS) * np.where(np.arange(DETECTIONS) < len(near), 1, 0.5)
        y_true.append(np.column_stack([true, random.random(count) < 0.01]))
        y_pred.append(np.column_stack([found, scores]))
    return y_true, np.array(y_pred)


def _as_coco(y_true: Any, y_pred: Any) -> tuple[dict[str, Any], list[Any]]:
    def entries(images: Any, last: str, kind: type) -> list[dict[str, Any]]:
        return [
            {"image_id": at, "bbox": row[:4], "category_id": int(row[4]), last: kind(row[5])}
            for at, rows in enumerate(images)
            for row in rows.tolist()
        ]

    annotations = [
        {**x, "id": at, "area": x["bbox"][2] * x["bbox"][3]}
        for at, x in enumerate(entries(y_true, "iscrowd", int), 1)
    ]
    truth = {
        "info": {},
        "images": [{"id": at, "width": 640, "height": 640} for at in range(len(y_true))],
        "categories": [{"id": at, "name": str(at)} for at in range(CLASSES)],
        "annotations": annotations,
    }
    return truth, entries(y_pred, "score", float)


def _stats(evaluator: Any, truth: Any, results: Any) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = evaluator(truth, results, "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return np.array(evaluation.stats[:12])


def box_average_precision() -> Iterator[Race]:
    """No backend takes part, so it runs with one. The peers load and index their boxes untimed."""
    if BACKEND != "torch":
        return
    import faster_coco_eval
    import hotcoco
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def indexed(dataset: dict[str, Any]) -> Any:
        truth = COCO()
        truth.dataset = dataset
        truth.createIndex()
        return truth

    y_true, y_pred = detections(5000)
    peers = []
    for name, load, evaluator, target in (
        ("pycocotools", indexed, COCOeval, 10),
        ("faster-coco-eval", faster_coco_eval.COCO, faster_coco_eval.COCOeval_faster, None),
        ("hotcoco", hotcoco.COCO, hotcoco.COCOeval, None),
    ):
        dataset, results = _as_coco(y_true, y_pred)
        with contextlib.redirect_stdout(io.StringIO()):
            truth = load(dataset)
            run = functools.partial(_stats, evaluator, truth, truth.loadRes(results))
        peers.append(Peer(name, run, target))
    yield Race(
        "`BoxAveragePrecision`, twelve numbers, 5,000 images x 100, 80 classes",
        lambda: kerasx.box_average_precision(y_true, y_pred, box_format="xywh", parts=True),
        peers,
        tolerance=1e-6,
        backend="NumPy",
        least_calls=1,
    )


BENCHMARKS = (box_average_precision,)
