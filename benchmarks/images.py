"""Image losses, with their gradient, against each backend's own."""

import time
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from harness import BACKEND, Peer, Race, channels_first, gradient_channels_last, loss_step
from keras import ops

import kerasx


def image_pair(*shape: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    truth = random.random(shape, dtype="float32")
    return truth, np.clip(truth + 0.1 * random.standard_normal(shape, dtype="float32"), 0, 1)


def similarity_step(similarity: Any, batch: tuple[Any, Any], *, xla: bool = False) -> Any:
    return loss_step(lambda t, p: 1 - ops.mean(similarity(t, p, 1.0)), *batch, xla=xla)


def pytorch_msssim_peers(name: str, batch: tuple[Any, Any], target: float) -> list[Peer]:
    import pytorch_msssim

    score = getattr(pytorch_msssim, name)
    planes = similarity_step(score, tuple(map(channels_first, batch)))
    # A view of channels-last memory takes a faster convolution.
    views = similarity_step(
        lambda t, p, peak: score(t.movedim(-1, 1), p.movedim(-1, 1), peak), batch
    )
    return [
        Peer("pytorch-msssim, channels first", planes, target, gradient_channels_last),
        Peer("pytorch-msssim, channels-last memory", views, target),
    ]


def ssim() -> Iterator[Race]:
    batch, work = image_pair(8, 256, 256, 3), "`SSIMLoss`, 8x256x256x3"
    step = loss_step(kerasx.SSIMLoss(), *batch)
    if BACKEND == "torch":
        yield Race(work, step, pytorch_msssim_peers("ssim", batch, 2.5))
    elif BACKEND == "jax":
        import dm_pix

        yield Race(
            work,
            step,
            [Peer("dm_pix", similarity_step(lambda t, p, _: dm_pix.ssim(t, p), batch), 7)],
        )
    else:
        import tensorflow as tf

        yield Race(work, step, [Peer("`tf.image.ssim`", similarity_step(tf.image.ssim, batch), 3)])
        peers = [
            Peer("`tf.image.ssim`", similarity_step(tf.image.ssim, batch, xla=True), 10),
            Peer(
                "`keras.ops.image.ssim`", similarity_step(keras.ops.image.ssim, batch, xla=True), 10
            ),
        ]
        yield Race(
            work, loss_step(kerasx.SSIMLoss(), *batch, xla=True), peers, backend="tensorflow XLA"
        )


def multi_scale_ssim() -> Iterator[Race]:
    batch = image_pair(8, 256, 256, 3)
    if BACKEND == "jax":
        return  # no peer has it
    if BACKEND == "torch":
        peers = pytorch_msssim_peers("ms_ssim", batch, 2)
    else:
        import tensorflow as tf

        peers = [
            Peer("`tf.image.ssim_multiscale`", similarity_step(tf.image.ssim_multiscale, batch), 2)
        ]
    yield Race(
        "`MultiScaleSSIMLoss`, 8x256x256x3", loss_step(kerasx.MultiScaleSSIMLoss(), *batch), peers
    )


def volume_ssim() -> Iterator[Race]:
    if BACKEND != "torch":
        return
    import monai

    batch, loss = image_pair(2, 96, 96, 96, 1), monai.losses.SSIMLoss(spatial_dims=3)
    step = loss_step(lambda t, p: loss(p, t), *map(channels_first, batch))
    peer = Peer("MONAI `SSIMLoss`", step, 3, gradient_channels_last)
    yield Race("`SSIMLoss`, 2x96x96x96x1", loss_step(kerasx.SSIMLoss(), *batch), [peer])


def ssim_scaling() -> Iterator[Race]:
    small, large = (
        loss_step(kerasx.SSIMLoss(), *image_pair(1, side, side, 3)) for side in (1024, 2048)
    )
    quarter = Peer("itself, a quarter of the pixels", small, 1 / 4.8)
    yield Race("`SSIMLoss`, 1x2048x2048x3", large, [quarter], tolerance=None)


def area_error() -> Iterator[Race]:
    batch = image_pair(8, 256, 256, 3)
    step = loss_step(kerasx.AreaErrorLoss(pred_grid="hexagonal"), *batch)
    start = time.perf_counter()
    step()
    work = (
        f"`AreaErrorLoss`, 8x256x256x3, hexagons (first call {time.perf_counter() - start:.1f} s)"
    )
    plain = Peer("plain MSE", loss_step(keras.losses.MeanSquaredError(), *batch), 1 / 15)
    yield Race(work, step, [plain], tolerance=None)


BENCHMARKS = [ssim, multi_scale_ssim, volume_ssim, ssim_scaling, area_error]
