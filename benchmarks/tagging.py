"""The CRF, and entity scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import BACKEND, Peer, Race, compiled, metric_step, tensor
from keras import ops

import kerasx
from kerasx.backend import backend

BATCH, LENGTH, COUNT = 32, 128, 17
TAGS = ["O", *(f"{prefix}-{kind}" for kind in "abcdefgh" for prefix in "BI")]


def crf() -> Iterator[Race]:
    import torch
    import torchcrf

    random, peer = np.random.default_rng(0), torchcrf.CRF(COUNT, batch_first=True)
    emissions = random.standard_normal((BATCH, LENGTH, COUNT), "float32")
    tags = random.integers(0, COUNT, (BATCH, LENGTH))
    real = np.arange(LENGTH) < random.integers(LENGTH // 2, LENGTH + 1, (BATCH, 1))
    weights = [peer.transitions, peer.start_transitions[None], peer.end_transitions[None]]
    table = torch.cat(weights).detach().numpy()
    # All rows are in one tensor, so that one gradient covers the emissions and the weights.
    rows = tensor(np.concatenate([emissions.reshape(-1, COUNT), table]))
    theirs = torch.tensor(emissions, requires_grad=True), torch.tensor(tags), torch.tensor(real)

    def parts(x: Any) -> tuple[Any, Any, dict[str, Any]]:
        own = ops.reshape(x[: -COUNT - 2], emissions.shape)
        return own, x[-COUNT - 2 : -2], {"start_scores": x[-2], "end_scores": x[-1]}

    def step(rows: Any, tags: Any, real: Any) -> Any:
        def total(x: Any) -> Any:
            own, transitions, ends = parts(x)
            return ops.sum(kerasx.crf_log_likelihood(own, tags, transitions, real, **ends))

        return backend.value_and_gradient(total, rows)

    def their_step() -> Any:
        value = peer(*theirs)
        inputs = theirs[0], peer.transitions, peer.start_transitions, peer.end_transitions
        slopes = [x.reshape(-1, COUNT) for x in torch.autograd.grad(value, inputs)]
        return value.detach().numpy(), torch.cat(slopes).numpy()

    def decode(rows: Any, real: Any) -> Any:
        own, transitions, ends = parts(rows)
        return kerasx.crf_decode(own, transitions, real, **ends)

    target, sizes = 2 if BACKEND == "torch" else 3, f"{BATCH}x{LENGTH}, {COUNT} tags"
    ours = compiled(step, rows, tensor(tags.astype("int32")), tensor(real))
    yield Race(f"CRF loss, {sizes}", ours, [Peer("pytorch-crf", their_step, target)])
    their_decode = torch.no_grad()(lambda: peer.decode(theirs[0], theirs[2]))
    yield Race(
        f"CRF decoding, {sizes}",
        compiled(decode, rows, tensor(real)),
        [Peer("pytorch-crf", their_decode, target, np.concatenate)],
        comparable=lambda paths: ops.convert_to_numpy(paths)[real],
    )


def entities() -> Iterator[Race]:
    import conlleval

    random = np.random.default_rng(0)
    truth, other = random.integers(0, COUNT, (2, 1000, 128)) * (random.random((2, 1000, 128)) < 0.3)
    predicted = np.where(random.random(truth.shape) < 0.1, other, truth).astype("int32")
    # 100 tokens of each row count.
    truth = np.where(random.random(truth.shape).argsort(1) < 100, truth, -100).astype("int32")
    lines = []
    for row in zip(truth, predicted, strict=True):
        lines += [f"w {TAGS[a]} {TAGS[b]}" for a, b in zip(*row, strict=True) if a >= 0] + [""]
    metric = kerasx.EntityF1Score(TAGS, sparse_y_pred=True)
    peer = Peer("conlleval", lambda: conlleval.evaluate(lines), 10)
    peer.comparable = lambda report: np.array(report["overall"]["chunks"]["evals"]["f1"])
    update = metric_step(metric, truth, predicted)
    yield Race(
        "`EntityF1Score`, 100,000 tokens", update, [peer], comparable=lambda _: metric.result()
    )


BENCHMARKS = (crf, entities)
