"""One update of AUROC against Keras's AUC, on scores for which its 200 thresholds suffice."""

from collections.abc import Iterator

import keras
import numpy as np
from harness import Peer, Race, metric_step

import kerasx


def _race(work: str, shape: tuple[int, ...]) -> Race:
    random = np.random.default_rng(0)
    truth = (random.random(shape) < 0.3).astype("float32")
    scores = 1 / (1 + np.exp(-truth - random.standard_normal(shape, dtype="float32")))
    multilabel = shape[-1] > 1
    ours, theirs = kerasx.AUROC(multilabel=multilabel), keras.metrics.AUC(multi_label=multilabel)
    peer = Peer("Keras `AUC`", metric_step(theirs, truth, scores), None, lambda _: theirs.result())
    step = metric_step(ours, truth, scores)
    return Race(f"`AUROC` update, {work}", step, [peer], 1e-3, lambda _: ours.result())


def auroc() -> Iterator[Race]:
    yield _race("binary 8x256x256x1", (8, 256, 256, 1))
    yield _race("multi-label 4096x20", (4096, 20))


BENCHMARKS = (auroc,)
