"""Updates of metrics that rank scores. The 200 thresholds of Keras's AUC suffice for these."""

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


def top_k() -> Iterator[Race]:
    """About half of the true classes are among the five highest, as in a trained model."""
    random = np.random.default_rng(0)
    truth = random.integers(50_257, size=512, dtype="int32")
    scores = random.standard_normal((512, 50_257), dtype="float32")
    scores[np.arange(512), truth] += 3.7
    ours = kerasx.Recall(average="micro", top_k=5)
    theirs = keras.metrics.SparseTopKCategoricalAccuracy(5)
    step = metric_step(theirs, truth, scores)
    peer = Peer("Keras's top-5 accuracy", step, None, lambda _: theirs.result())
    step = metric_step(ours, truth, scores)
    yield Race("`Recall(top_k=5)` update, 512x50,257", step, [peer], 1e-4, lambda _: ours.result())


BENCHMARKS = (auroc, top_k)
