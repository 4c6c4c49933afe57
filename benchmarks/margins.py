"""ArcFace and in-batch negatives, with their gradients."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import Peer, Race, Run, loss_step

import kerasx


def _on_torch(loss: Callable[[Any], Any], values: Any) -> Run:
    import torch

    x = torch.tensor(values, requires_grad=True)

    def step() -> Any:
        value = loss(x)
        return value.detach().numpy(), torch.autograd.grad(value, x)[0].numpy()

    return step


def arc_face(batch: int = 512, classes: int = 10_000) -> Iterator[Race]:
    import torch
    from pytorch_metric_learning import losses

    random = np.random.default_rng(0)
    labels = random.integers(0, classes, batch, "int32")
    cosines = random.uniform(-0.5, 0.5, (batch, classes)).astype("float32")
    peer, ids = losses.ArcFaceLoss(classes, 1, np.degrees(0.5)), torch.tensor(labels).long()
    peer.get_cosine = lambda x: x  # It would multiply by its own centres.
    theirs = Peer("pytorch-metric-learning", _on_torch(lambda x: peer(x, ids), cosines), 1)
    ours = loss_step(kerasx.ArcFaceLoss(), labels, cosines)
    yield Race(f"`ArcFaceLoss`, {batch}x{classes:,}", ours, [theirs])


def in_batch_negatives(batch: int = 1024) -> Iterator[Race]:
    import torch
    from torch.nn import functional

    def by_hand(x: Any) -> Any:
        x = functional.normalize(x, dim=-1)
        return functional.cross_entropy(x[:, 0] @ x[:, 1].T / 0.05, torch.arange(batch))

    pairs = np.random.default_rng(0).standard_normal((batch, 2, 384), "float32")
    ours = loss_step(kerasx.InBatchNegativesLoss(), np.arange(batch, dtype="int32"), pairs)
    theirs = Peer("torch, without ids", _on_torch(by_hand, pairs), 0.5)
    yield Race(f"`InBatchNegativesLoss`, {batch:,}x2x384", ours, [theirs])


BENCHMARKS = (arc_face, in_batch_negatives)
