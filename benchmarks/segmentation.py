"""Overlap losses and count metrics against Keras, MONAI and torchmetrics.

Each peer gets the layout in which it is fastest, made before the clock starts.
"""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from harness import (
    BACKEND,
    Peer,
    Race,
    channels_first,
    gradient_channels_last,
    loss_step,
    metric_step,
    tensor,
)
from keras import ops

import kerasx

CLASSES = 21
# Keras's Dice adds only an epsilon, and to the denominator alone; at these sizes neither shows.
KERAS_DICE = keras.losses.Dice(axis=(1, 2))


def _classes(samples: int = 8) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    labels = random.integers(0, CLASSES, (samples, 256, 256), dtype="int32")
    return labels, random.standard_normal((*labels.shape, CLASSES), dtype="float32")


def _keras_dice(labels: Any, logits: Any) -> Any:
    return KERAS_DICE(ops.one_hot(labels, CLASSES), ops.softmax(logits))


def _monai(name: str, y_true: Any, y_pred: Any, target: float | None, **options: Any) -> list[Peer]:
    if BACKEND != "torch":
        return []
    import monai

    loss = getattr(monai.losses, name)(**options)
    step = loss_step(lambda t, p: loss(p, t), channels_first(y_true), channels_first(y_pred))
    return [Peer(f"MONAI `{name}`", step, target, gradient_channels_last)]


def dice_crossentropy() -> Iterator[Race]:
    labels, logits = _classes()
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    pair = loss_step(lambda t, p: _keras_dice(t, p) + entropy(t, p), labels, logits)
    ids = labels[..., None].astype("int64")
    yield Race(
        "`DiceCrossentropyLoss`, logits 8x256x256x21",
        loss_step(kerasx.DiceCrossentropyLoss(from_logits=True), labels, logits),
        [
            Peer("Keras Dice + cross-entropy", pair, {"tensorflow": 1.5, "jax": 2.6}.get(BACKEND)),
            *_monai("DiceCELoss", ids, logits, 2, softmax=True, to_onehot_y=True),
        ],
    )


def dice() -> Iterator[Race]:
    labels, logits = _classes()
    ids = labels[..., None].astype("int64")
    yield Race(
        "`DiceLoss`, logits 8x256x256x21",
        loss_step(kerasx.DiceLoss(from_logits=True), labels, logits),
        [
            Peer("Keras Dice", loss_step(_keras_dice, labels, logits), 1.5),
            *_monai("DiceLoss", ids, logits, 1.5, softmax=True, to_onehot_y=True),
        ],
    )


def binary_dice() -> Iterator[Race]:
    random = np.random.default_rng(0)
    mask = (random.random((8, 512, 512, 1)) < 0.3).astype("float32")
    logits = random.standard_normal(mask.shape, dtype="float32")
    for kind, scores in ("logits", logits), ("probabilities", 1 / (1 + np.exp(-logits))):
        from_logits = kind == "logits"
        activation = ops.sigmoid if from_logits else lambda x: x
        keras_step = loss_step(lambda t, p, f=activation: KERAS_DICE(t, f(p)), mask, scores)
        yield Race(
            f"`DiceLoss`, binary {kind} 8x512x512x1",
            loss_step(kerasx.DiceLoss(from_logits=from_logits), mask, scores),
            [
                Peer("Keras Dice", keras_step, 1 / 1.5),
                *_monai("DiceLoss", mask, scores, 1 / 1.5, sigmoid=from_logits),
            ],
        )


def jaccard() -> Iterator[Race]:
    labels, scores = _classes()
    ours, mean_iou = kerasx.JaccardScore(), keras.metrics.MeanIoU(CLASSES, sparse_y_pred=False)
    peers = [
        Peer(
            "Keras `MeanIoU`", metric_step(mean_iou, labels, scores), 1, lambda _: mean_iou.result()
        )
    ]
    if BACKEND == "torch":
        import torchmetrics

        index = torchmetrics.JaccardIndex("multiclass", num_classes=CLASSES)
        ids = tensor(labels).long()
        layouts = {
            "rows of scores": (tensor(scores).view(-1, CLASSES), ids.view(-1)),
            "channels first": (tensor(channels_first(scores)), ids),
        }
        peers += [
            Peer(
                f"torchmetrics, {name}",
                lambda b=batch: index.update(*b),
                3,
                lambda _: index.compute(),
            )
            for name, batch in layouts.items()
        ]
    step = metric_step(ours, labels, scores)
    yield Race(
        "`JaccardScore` update, 8x256x256x21", step, peers, comparable=lambda _: ours.result()
    )


def scaling() -> Iterator[Race]:
    small, large = _classes(), _classes(80)
    loss = kerasx.DiceCrossentropyLoss(from_logits=True)
    steps = {
        "DiceCrossentropyLoss": lambda batch: loss_step(loss, *batch),
        "JaccardScore": lambda batch: metric_step(kerasx.JaccardScore(), *batch),
    }
    for name, step in steps.items():
        tenth = Peer("itself, a tenth of the pixels", step(small), 1 / 12)
        yield Race(f"`{name}`, 80x256x256x21", step(large), [tenth], tolerance=None)


BENCHMARKS = [dice_crossentropy, dice, binary_dice, jaccard, scaling]
