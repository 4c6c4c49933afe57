"""Whole training steps, through `fit()`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from harness import BACKEND, Peer, Race
from keras import ops

import kerasx

sys.path.append(str(Path(__file__).parent.parent / "examples"))

STEPS = 20


class HandWrittenGAN(keras.Model):
    """The same step as `kerasx.GAN`, as one would write it for the active backend."""

    def __init__(self, gan: kerasx.GAN) -> None:
        super().__init__()
        self.generator, self.discriminator = gan.generator, gan.discriminator
        self.latent_dim, self.seeds = gan.latent_dim, keras.random.SeedGenerator(0)
        self.parts = (self.discriminator, self.generator)
        self.adams = [keras.optimizers.Adam(2e-4, beta_1=0.5) for _ in self.parts]
        for adam, part in zip(self.adams, self.parts, strict=True):
            adam.build(part.trainable_variables)
        self.means = [keras.metrics.Mean(name=name) for name in ("d", "g")]
        self.built = True
        self.compile()
        # JAX's trainer carries only this optimizer's variables from step to step.
        self.optimizer = _Both(self.adams)

    def _loss(self, index: int, real: Any, fake: Any) -> Any:
        judged = self.discriminator(fake, training=True)
        if index == 1:
            return ops.mean(ops.softplus(-judged))
        of_real = ops.softplus(-self.discriminator(real, training=True))
        return ops.mean(of_real) + ops.mean(ops.softplus(judged))

    def _fake(self, real: Any) -> Any:
        latents = keras.random.normal((ops.shape(real)[0], self.latent_dim), seed=self.seeds)
        return self.generator(latents, training=True)

    def train_step(self, *arguments: Any) -> Any:
        return getattr(self, f"_{BACKEND}_step")(*arguments)

    def _tensorflow_step(self, real: Any) -> Any:
        import tensorflow as tf

        for index, part in enumerate(self.parts):
            with tf.GradientTape() as tape:
                loss = self._loss(index, real, self._fake(real))
            variables = part.trainable_variables
            self.adams[index].apply(tape.gradient(loss, variables), variables)
            self.means[index].update_state(loss)
        return {mean.name: mean.result() for mean in self.means}

    def _torch_step(self, real: Any) -> Any:
        import torch

        for index, part in enumerate(self.parts):
            with torch.set_grad_enabled(index == 1):
                fake = self._fake(real)
            loss, variables = self._loss(index, real, fake), part.trainable_variables
            gradients = torch.autograd.grad(loss, [variable.value for variable in variables])
            with torch.no_grad():
                self.adams[index].apply(list(gradients), variables)
                self.means[index].update_state(loss)
        return {mean.name: mean.result() for mean in self.means}

    def _jax_step(self, state: Any, real: Any) -> Any:
        import jax

        groups = (
            self.trainable_variables,
            self.non_trainable_variables,
            self.optimizer.variables,
            self.metrics_variables,
        )
        variables = keras.tree.flatten(groups)
        with keras.StatelessScope(list(zip(variables, keras.tree.flatten(state), strict=True))):
            for index, (part, adam) in enumerate(zip(self.parts, self.adams, strict=True)):
                own, current = part.trainable_variables, [(x, x.value) for x in variables]

                def loss_of(values: Any, index=index, own=own, current=current) -> Any:
                    with keras.StatelessScope([*current, *zip(own, values, strict=True)]):
                        return self._loss(index, real, self._fake(real)), self.seeds.state.value

                values = [x.value for x in own]
                (loss, seeds), gradients = jax.value_and_grad(loss_of, has_aux=True)(values)
                moved = adam.stateless_apply([x.value for x in adam.variables], gradients, values)
                for x, value in zip([*own, *adam.variables], [*moved[0], *moved[1]], strict=True):
                    x.assign(value)
                self.seeds.state.assign(seeds)
                self.means[index].update_state(loss)
            logs = {mean.name: mean.result() for mean in self.means}
            return logs, tuple([x.value for x in group] for group in groups)


class _Both(keras.optimizers.SGD):
    def __init__(self, optimizers: list[Any]) -> None:
        super().__init__()
        self.optimizers, self.built = optimizers, True

    @property
    def variables(self) -> list[Any]:
        return [variable for each in self.optimizers for variable in each.variables]


def _fitting(model: keras.Model, *arrays: Any, steps: int = STEPS, **options: Any) -> Any:
    batch_size = len(arrays[0]) // steps
    return lambda: model.fit(*arrays, batch_size=batch_size, shuffle=False, verbose=0, **options)


def gan_step() -> Iterator[Race]:
    from gan_digits import build_gan

    real = np.random.default_rng(0).random((STEPS * 64, 8, 8, 1), dtype="float32")
    ours = build_gan()
    ours.compile()
    peer = Peer("a hand-written step", _fitting(HandWrittenGAN(build_gan()), real), 1 / 1.1)
    yield Race(f"`GAN`, {STEPS} steps of 64x8x8", _fitting(ours, real), [peer], None)


def unet_step() -> Iterator[Race]:
    """On the example's own patches, where fixed costs weigh most, and on larger ones."""
    from segment import PATCH_SIDE

    yield unet_race(PATCH_SIDE, STEPS)
    yield unet_race(128, 4)


def unet_race(
    side: int, steps: int, *, batch_size: int = 8, classes: int = 3, target: float = 1 / 1.1
) -> Race:
    import segment
    from scans import Scan

    random = np.random.default_rng(0)
    shape = (steps * batch_size, side, side)
    images, labels = random.random((*shape, 1), dtype="float32"), random.integers(0, classes, shape)
    ours, plain = (segment.build_unet([Scan("", images[0], labels[0])], classes) for _ in range(2))
    metrics = [kerasx.DiceScore(), kerasx.JaccardScore(), kerasx.Recall()]
    ours.compile("adam", kerasx.DiceCrossentropyLoss(from_logits=True), metrics=metrics)
    plain.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    peer = Peer(
        "plain cross-entropy, no metric", _fitting(plain, images, labels, steps=steps), target
    )
    work = f"U-Net, fused loss and three metrics, {steps} steps of {batch_size}x{side}x{side}"
    return Race(work, _fitting(ours, images, labels, steps=steps), [peer], None, least_calls=21)


def failed_checks() -> Iterator[Race]:
    """What it costs on good batches that a failed check raises: by default, and after each."""
    import segment
    from scans import Scan

    random, shape = np.random.default_rng(0), (STEPS * 8, segment.PATCH_SIDE, segment.PATCH_SIDE)
    data = random.random((*shape, 1), dtype="float32"), random.integers(0, 3, shape)

    def fitting(*, check_values: bool = True, **options: Any) -> Any:
        model = segment.build_unet([Scan("", data[0][0], data[1][0])], 3)
        loss = kerasx.DiceCrossentropyLoss(from_logits=True, check_values=check_values)
        model.compile("adam", loss, jit_compile=BACKEND != "torch")
        return _fitting(model, *data, **options)

    size = f"{STEPS} steps of 8x32x32"
    peer = Peer("the same with `check_values=False`", fitting(check_values=False), 1 / 1.02)
    yield Race(f"U-Net that raises a failed check, {size}", fitting(), [peer], None, least_calls=41)
    peer = Peer("the same without the callback", fitting(), 1 / 1.02)
    ours = fitting(callbacks=[kerasx.RaiseOnInvalidInput()])
    yield Race(f"U-Net with `RaiseOnInvalidInput`, {size}", ours, [peer], None, least_calls=21)


BENCHMARKS = (gan_step, unet_step, failed_checks)
