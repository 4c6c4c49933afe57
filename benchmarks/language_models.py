"""A language model's loss, from the states on."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from harness import Peer, Race, compiled, tensor
from keras import ops

import kerasx
from kerasx.backend import backend

TOKENS, WIDTH, WORDS = 4096, 256, 50_257


def language_model() -> Iterator[Race]:
    random = np.random.default_rng(0)
    # The states and the kernel are one tensor, so that one gradient covers both.
    rows = tensor(random.standard_normal((TOKENS + WORDS, WIDTH), "float32") / 4)
    targets = tensor(random.integers(0, WORDS, TOKENS, "int32"))
    crossentropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def ours(states: Any, kernel: Any, targets: Any) -> Any:
        return -ops.mean(kerasx.token_log_probabilities(states, kernel, targets))

    def by_keras(states: Any, kernel: Any, targets: Any) -> Any:
        # All that a `Dense` without a bias does.
        return crossentropy(targets, ops.matmul(states, ops.transpose(kernel)))

    def step(loss: Any) -> Any:
        def run(rows: Any, targets: Any) -> Any:
            return backend.value_and_gradient(
                lambda x: loss(*ops.split(x, [TOKENS]), targets), rows
            )

        return compiled(run, rows, targets)

    yield Race(
        f"`token_log_probabilities`, {TOKENS}x{WIDTH}, {WORDS:,} words",
        step(ours),
        [Peer("Keras's `Dense` and loss", step(by_keras), 1 / 1.2)],
        least_calls=3,
    )


BENCHMARKS = (language_model,)
