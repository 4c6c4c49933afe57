"""The triplet loss with its gradient."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import BACKEND, Peer, Race, Run, loss_step

import kerasx

LABELS = np.arange(512, dtype="int32") % 64
EMBEDDINGS = np.random.default_rng(0).standard_normal((512, 128), "float32")


def _of_metric_learning(mining: str) -> Run:
    import torch
    from pytorch_metric_learning import distances, losses, miners, reducers

    distance = distances.LpDistance(normalize_embeddings=False)
    is_hard = mining == "hard"
    reducer = reducers.MeanReducer() if is_hard else reducers.AvgNonZeroReducer()
    loss = losses.TripletMarginLoss(1.0, distance=distance, reducer=reducer)
    miner = miners.BatchHardMiner(distance=distance) if is_hard else lambda *_: None
    x, labels = torch.tensor(EMBEDDINGS, requires_grad=True), torch.tensor(LABELS).long()

    def step() -> Any:
        value = loss(x, labels, miner(x, labels))
        return value.detach().numpy(), torch.autograd.grad(value, x)[0].numpy()

    return step


def triplets() -> Iterator[Race]:
    for mining in "semihard", "hard", "all":
        peers = []
        if mining != "semihard":  # It defines that mining in another way.
            peers.append(Peer("pytorch-metric-learning", _of_metric_learning(mining), 2, _of_value))
        if BACKEND == "tensorflow" and mining != "all":
            from addons.legacy import import_addons

            function = getattr(import_addons()[0].losses, f"triplet_{mining}_loss")
            peers.append(
                Peer("tensorflow-addons", loss_step(function, LABELS, EMBEDDINGS), 2, _of_value)
            )
        if peers:
            ours = loss_step(kerasx.TripletLoss(mining), LABELS, EMBEDDINGS)
            # Rounding chooses between negatives that are nearly as far, which moves the gradient.
            work = f"`TripletLoss`, {mining}, 512x128"
            yield Race(work, ours, peers, comparable=_of_value)


def _of_value(result: Any) -> Any:
    return result[0]


BENCHMARKS = (triplets,)
