"""Prints the GPU's speed table for the backend in KERAS_BACKEND, torch or JAX.

Arguments choose benchmarks by name. `--rehearse` runs the same code at small sizes, which a CPU
can do with KERASX_KERNELS=gpu. Its figures mean nothing.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import attention
import images
import keras
import numpy as np
import training
from harness import (
    BACKEND,
    HEADER,
    ON_GPU,
    Peer,
    Race,
    compiled,
    gradient_channels_last,
    loss_step,
    median_milliseconds,
    metric_step,
    report,
    tensor,
)
from keras import ops

import kerasx

REHEARSAL = "--rehearse" in sys.argv
# Results in bfloat16 agree within a few of its steps, and each peer's other results within 1e-4.
TOLERANCE = {"float32": 1e-4, "bfloat16": 3e-2}


def _sized(real: tuple[int, ...], small: tuple[int, ...]) -> tuple[tuple[int, ...], str]:
    shape = small if REHEARSAL else real
    return shape, "x".join(map(str, shape))


def _labels_and_logits(shape: tuple[int, ...], dtype: str) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    labels = random.integers(0, shape[-1], shape[:-1], dtype="int32")
    return tensor(labels), ops.cast(tensor(random.standard_normal(shape, dtype="float32")), dtype)


def _floor_of_loss(labels: Any, scores: Any) -> int:
    """Both are read forward and backward, and the gradient is written."""
    return 2 * labels.nbytes + 3 * scores.nbytes


def _plain_dice_crossentropy(labels: Any, logits: Any) -> Any:
    import torch

    log_probabilities = logits.float().flatten(1, -2).log_softmax(-1)
    truth = labels.flatten(1)[..., None] == torch.arange(logits.shape[-1], device=logits.device)
    probabilities = log_probabilities.exp()
    dice = (2 * (probabilities * truth).sum(1) + 1e-5) / ((probabilities + truth).sum(1) + 1e-5)
    return 1 - dice.mean() - (log_probabilities * truth).sum(-1).mean()


def _dice_crossentropy_peers(labels: Any, logits: Any) -> list[Peer]:
    if BACKEND == "jax":
        dice = keras.losses.Dice(axis=tuple(range(1, labels.ndim)))
        entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

        def both(t: Any, p: Any) -> Any:
            p = ops.cast(p, "float32")
            return dice(ops.one_hot(t, p.shape[-1]), ops.softmax(p)) + entropy(t, p)

        return [Peer("Keras Dice + cross-entropy", loss_step(both, labels, logits), 1.5)]
    import monai
    import torch

    loss = monai.losses.DiceCELoss(softmax=True, to_onehot_y=True)
    planes = labels[:, None].long(), logits.movedim(-1, 1).contiguous()
    # MONAI sums in the dtype that it gets, and under autocast that would be float32.
    by_monai = loss_step(lambda t, p: loss(p.float(), t), *planes)
    plain = torch.compile(
        _plain_dice_crossentropy, dynamic=False, backend="aot_eager" if REHEARSAL else "inductor"
    )
    return [
        Peer("MONAI `DiceCELoss`", by_monai, 4, gradient_channels_last),
        Peer("the plain formula under `torch.compile`", loss_step(plain, labels, logits), 1),
    ]


def dice_crossentropy() -> Iterator[Race]:
    for sizes, dtype in (
        (((16, 512, 512, 21), (2, 8, 8, 21)), "float32"),
        (((2, 128, 128, 128, 14), (2, 4, 4, 4, 14)), "bfloat16"),
    ):
        shape, text = _sized(*sizes)
        batch = _labels_and_logits(shape, dtype)
        yield Race(
            f"`DiceCrossentropyLoss`, {text} {dtype} (gradient {batch[1].nbytes / 2**20:.0f} MB)",
            loss_step(kerasx.DiceCrossentropyLoss(from_logits=True), *batch),
            _dice_crossentropy_peers(*batch),
            TOLERANCE[dtype],
            floor_bytes=_floor_of_loss(*batch),
        )


def crossentropy() -> Iterator[Race]:
    shape, text = _sized((8, 1024, 32000), (2, 3, 2000))
    labels, logits = _labels_and_logits(shape, "bfloat16")
    if BACKEND == "torch":
        from torch.nn.functional import cross_entropy

        step = loss_step(
            lambda t, p: cross_entropy(p.flatten(0, 1).float(), t), labels.flatten().long(), logits
        )
        peer = Peer("torch's, in float32", step, 2)
    else:
        entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        peer = Peer("Keras's, in float32", loss_step(entropy, labels, logits))
    yield Race(
        f"`WeightedCategoricalCrossentropy`, {text} bfloat16",
        loss_step(kerasx.WeightedCategoricalCrossentropy(from_logits=True), labels, logits),
        [peer],
        TOLERANCE["bfloat16"],
        floor_bytes=_floor_of_loss(labels, logits),
    )


def jaccard() -> Iterator[Race]:
    shape, text = _sized((16, 512, 512, 21), (2, 16, 16, 21))
    (labels, scores), ours = _labels_and_logits(shape, "float32"), kerasx.JaccardScore()
    if BACKEND == "torch":
        import torchmetrics

        index = torchmetrics.JaccardIndex("multiclass", num_classes=shape[-1]).to(scores.device)
        step = compiled(index.update, scores.movedim(-1, 1).contiguous(), labels.long())
        peer = Peer("torchmetrics", step, 3, lambda _: index.compute())
    else:
        mean_iou = keras.metrics.MeanIoU(shape[-1], sparse_y_pred=False)
        peer = Peer(
            "Keras `MeanIoU`",
            metric_step(mean_iou, labels, scores),
            None,
            lambda _: mean_iou.result(),
        )
    yield Race(
        f"`JaccardScore` update, {text}",
        metric_step(ours, labels, scores),
        [peer],
        comparable=lambda _: ours.result(),
        floor_bytes=labels.nbytes + scores.nbytes,
    )


def ssim() -> Iterator[Race]:
    shape, text = _sized((16, 512, 512, 3), (1, 16, 16, 3))
    batch = images.image_pair(*shape)
    if BACKEND == "torch":
        peers = images.pytorch_msssim_peers("ssim", batch, 10)
    else:
        import dm_pix

        peers = [
            Peer("dm_pix", images.similarity_step(lambda t, p, _: dm_pix.ssim(t, p), batch), 3)
        ]
    # A peer's convolutions may round to TensorFloat-32, which is the default on a GPU.
    step = loss_step(kerasx.SSIMLoss(), *batch)
    yield Race(f"`SSIMLoss`, {text}", step, peers, 1e-2, floor_bytes=_floor_of_loss(*batch))


def _attention_race(work: str, layer: keras.Layer, x: Any, peers: list[Peer]) -> Race:
    step = attention.training_step(layer, x)
    # The input, three projections, the mixed values and the output: each is written and read,
    # and so is its gradient.
    floor = 6 * 4 * x.nbytes
    return Race(work, step, peers, TOLERANCE["bfloat16"], _of_input, floor_bytes=floor)


def _of_input(gradients: Any) -> Any:
    return gradients[0]


def plain_attention() -> Iterator[Race]:
    sizes = attention.HEADS, attention.WIDTH
    for shapes in ((32, 512), (2, 8)), ((4, 4096), (1, 32)):
        shape, text = _sized(*shapes)
        x = ops.cast(attention.tokens(*shape), "bfloat16")
        for causal in False, True:
            layer = kerasx.SelfAttention(*sizes, causal=causal, dtype="mixed_bfloat16")
            peer = keras.layers.MultiHeadAttention(*sizes, dtype="mixed_bfloat16")
            layer(x[:1, :8]), peer(x[:1, :8], x[:1, :8])
            peer.set_weights(layer.get_weights())
            step = attention.training_step(peer, x, 2, use_causal_mask=causal)
            peers = [Peer("Keras `MultiHeadAttention`", step, 1 / 1.1, _of_input)]
            yield _attention_race(
                f"{'causal' if causal else 'plain'}, {text} tokens", layer, x, peers
            )


def _t5_step(layer: keras.Layer, x: Any, kind: str) -> Callable[[], Any]:
    import torch

    peer = attention.t5_of_transformers(layer, kind)

    def gradients(x: Any) -> Any:
        x = x.detach().requires_grad_()
        with torch.autocast(x.device.type, torch.bfloat16):
            value = (peer(x)[0] ** 2).mean()
        return torch.autograd.grad(value, [x, *peer.parameters()])

    return compiled(gradients, x)


def relative_attention() -> Iterator[Race]:
    shape, text = _sized((4, 4096), (1, 32))
    x = ops.cast(attention.tokens(*shape), "bfloat16")
    layer = attention.t5_layer(scale=1, dtype="mixed_bfloat16")
    # Without T5's own small queries, the softmax is so sharp that bfloat16 decides the gradient.
    layer.query_dense.kernel.assign(layer.query_dense.kernel / attention.WIDTH**0.5)
    if BACKEND == "torch":
        peers = [
            Peer(f"`T5Attention`, {kind}", _t5_step(layer, x, kind), 2, _of_input)
            for kind in ("eager", "sdpa")
        ]
    else:
        whole = attention.whole_matrix(layer)
        step = loss_step(lambda _, x: ops.mean(whole(x) ** 2), x, x)
        peers = [
            Peer("whole matrix, the input's gradient alone", step, None, lambda result: result[1])
        ]
    yield _attention_race(f"relative bias, {text} tokens", layer, x, peers)


def unet_step() -> Iterator[Race]:
    (batch, side, _), _ = _sized((16, 256, 256), (2, 8, 8))
    steps = 1 if REHEARSAL else 10
    race = training.unet_race(side, steps, batch_size=batch, classes=21, target=1 / 1.05)
    # Of the loss and the metrics alone: four reads or writes of the logits, and three of the ids.
    race.floor_bytes = steps * batch * side**2 * 4 * (4 * 21 + 3)
    yield race


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        dice_crossentropy,
        crossentropy,
        jaccard,
        ssim,
        plain_attention,
        relative_attention,
        unet_step,
    )
}


def bytes_per_millisecond() -> float:
    """The memory's speed, from reading and writing one large tensor."""
    x = ops.ones(_sized((1 << 28,), (1 << 16,))[0])
    return 2 * x.nbytes / median_milliseconds([compiled(lambda x: x + 1, x)], 7, 0.5)[0]


if __name__ == "__main__":
    names = [name for name in sys.argv[1:] if name != "--rehearse"]
    if unknown := set(names) - set(BENCHMARKS):
        raise SystemExit(f"No benchmark {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}.")
    if BACKEND == "tensorflow":
        raise SystemExit("These benchmarks are for torch and JAX. Set KERAS_BACKEND to either.")
    if not (ON_GPU or REHEARSAL):
        raise SystemExit(f"{BACKEND} sees no GPU. `make bench-gpu REHEARSE=1` needs none.")
    warnings.filterwarnings("ignore", "Explicitly requested dtype int64")  # by MeanIoU on JAX
    warnings.filterwarnings("ignore", module="triton.runtime.interpreter")
    speed = bytes_per_millisecond()
    print(
        f"{'A rehearsal: the figures mean nothing. ' * REHEARSAL}Memory: {speed / 1e6:.0f} GB/s.\n"
    )
    header, rule = HEADER.splitlines()
    print(f"{header} floor ms |\n{rule}--:|")
    for name in names or BENCHMARKS:
        for race in BENCHMARKS[name]():
            if REHEARSAL:
                race.least_calls, race.seconds = 1, 0
            report(race, speed)
