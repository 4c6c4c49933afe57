"""The hit rate of a whole set of embeddings."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import Peer, Race

import kerasx


def labelled_embeddings(size: int) -> tuple[Any, Any]:
    """Ten items per label, with noise that leaves a hit rate of about a half."""
    random, labels = np.random.default_rng(0), np.arange(size, dtype="int32") % (size // 10)
    centres = random.standard_normal((size // 10, 128), "float32")
    return labels, centres[labels] + 1.7 * random.standard_normal((size, 128), "float32")


def _of_scikit_learn(labels: Any, embeddings: Any, distance: str) -> float:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=1, algorithm="brute", metric=distance).fit(embeddings)
    return float(np.mean(labels[search.kneighbors(return_distance=False)[:, 0]] == labels))


def hit_rate() -> Iterator[Race]:
    data = labelled_embeddings(20_000)
    for distance in "cosine", "euclidean":
        yield Race(
            f"`retrieval_hit_rate`, {distance}, 20,000x128",
            functools.partial(kerasx.retrieval_hit_rate, *data, distance=distance),
            [Peer("scikit-learn", functools.partial(_of_scikit_learn, *data, distance), 1)],
            least_calls=3,
        )


BENCHMARKS = (hit_rate,)
