"""Bootstrap intervals, beside SciPy's over scikit-learn. Both draw the same 2,000 resamples."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import Peer, Race
from scipy import stats
from sklearn import metrics

import kerasx


def _race(metric: Any, score: Callable[..., float], truth: Any, scores: Any, given: Any) -> Race:
    def ours() -> Any:
        (row,) = kerasx.bootstrap(metric, truth, scores)
        return np.array([row["low"], row["high"]])

    def theirs() -> Any:
        options = {"n_resamples": 2000, "method": "percentile", "rng": np.random.default_rng(0)}
        found = stats.bootstrap((truth, given), score, paired=True, vectorized=False, **options)
        return np.array(found.confidence_interval)

    peer = Peer("`scipy.stats.bootstrap` over scikit-learn", theirs, 10)
    return Race(
        f"`bootstrap` of `{type(metric).__name__}`, 10,000 rows", ours, [peer], least_calls=2
    )


def bootstrap() -> Iterator[Race]:
    random = np.random.default_rng(0)
    truth = (random.random(10_000) < 0.3).astype("int32")
    scores = 1 / (1 + np.exp(0.5 - truth - random.standard_normal(10_000, dtype="float32")))
    scores = scores.astype("float32")
    yield _race(kerasx.F1Score(), metrics.f1_score, truth, scores, (scores > 0.5).astype("int32"))
    yield _race(kerasx.AUROC(), metrics.roc_auc_score, truth, scores, scores)


BENCHMARKS = (bootstrap,)
