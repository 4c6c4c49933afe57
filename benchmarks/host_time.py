"""What a call costs the host in eager torch. On a GPU that decides, and a tiny batch shows it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import (
    BACKEND,
    Peer,
    Race,
    Run,
    channels_first,
    gradient_channels_last,
    loss_step,
    tensor,
)

import kerasx

CLASSES = 21
WORKS = ("`DiceCrossentropyLoss` with gradient", "`JaccardScore` update and result")
MOST_OPERATIONS = (100, 70)


def _batch() -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    labels = random.integers(0, CLASSES, (2, 16, 16))
    return labels, random.standard_normal((*labels.shape, CLASSES), dtype="float32")


def _our_calls() -> tuple[Run, Run]:
    metric, (labels, scores) = kerasx.JaccardScore(), map(tensor, _batch())
    # A model's output is in memory of its own, and not in NumPy's.
    scores = scores.clone()

    def update_and_result() -> Any:
        metric.update_state(labels, scores)
        return metric.result()

    return loss_step(
        kerasx.DiceCrossentropyLoss(from_logits=True), labels, scores
    ), update_and_result


def host_time() -> Iterator[Race]:
    if BACKEND != "torch":
        return
    import monai
    import torchmetrics

    (labels, scores), (loss, metric) = _batch(), _our_calls()
    peer = monai.losses.DiceCELoss(softmax=True, to_onehot_y=True)
    step = loss_step(lambda t, p: peer(p, t), labels[:, None], channels_first(scores))
    peers = [Peer("MONAI `DiceCELoss`", step, 1, gradient_channels_last)]
    yield Race(f"{WORKS[0]}, 2x16x16x21", loss, peers, least_calls=2000)

    index = torchmetrics.JaccardIndex("multiclass", num_classes=CLASSES)
    batch = tensor(channels_first(scores)), tensor(labels)

    def update_and_compute() -> Any:
        index.update(*batch)
        return index.compute()

    peers = [Peer("torchmetrics `JaccardIndex`", update_and_compute, 1)]
    yield Race(f"{WORKS[1]}, 2x16x16x21", metric, peers, least_calls=2000)


def _operations(run: Run) -> int:
    """All that reaches torch's dispatcher but views. A Triton launch counts as one."""
    from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
    from triton.runtime.interpreter import GridExecutor

    seen, launch = [], GridExecutor.__call__

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            seen.extend([] if function.is_view else [function])
            return function(*args, **(kwargs or {}))

    def counted_launch(*arguments: Any, **options: Any) -> None:
        seen.append(launch)
        with _disable_current_modes():
            launch(*arguments, **options)

    run()
    GridExecutor.__call__ = counted_launch
    with Counter():
        run()
    GridExecutor.__call__ = launch
    return len(seen)


def print_operations() -> None:
    """In a new process, since Triton's interpreter must be chosen before Triton is imported."""
    if BACKEND == "torch":
        sys.stdout.flush()
        subprocess.run(
            [sys.executable, "-W", "ignore::RuntimeWarning", __file__],
            env={**os.environ, "TRITON_INTERPRET": "1"},
            check=True,
        )


BENCHMARKS = [host_time]

if __name__ == "__main__":
    from harness import verdict

    from kerasx.backend import switch

    print("\n| work | operations on a CPU | on a GPU | at most |\n|---|--:|--:|---|")
    for work, run, most in zip(WORKS, _our_calls(), MOST_OPERATIONS, strict=True):
        counts = []
        for path in "cpu", "gpu":
            with switch.forced(path):
                counts.append(_operations(run))
        print(f"| {work} | {counts[0]} | {counts[1]} | {verdict(most, max(counts) <= most)} |")
