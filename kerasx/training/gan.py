"""A generative adversarial network."""

from typing import Any, Self

import keras
from keras import ops

from kerasx.core import parsers
from kerasx.core.options import register
from kerasx.core.specs import TensorSpec
from kerasx.runtime import Tensor, trainer
from kerasx.training.multi_optimizer import MultiOptimizerModel
from kerasx.training.named_inputs import Batch
from kerasx.training.objectives import Objective


@register
class GAN(MultiOptimizerModel):
    """Trains `discriminator`, then `generator`, on the non-saturating loss (Goodfellow, 2014).

    `fit(real)` takes samples alone, and `predict(latents)` generates. Both optimizers are
    `Adam(2e-4, beta_1=0.5)` by default.

    Args:
        generator: Maps `(batch, latent_dim)` standard normal values to samples.
        discriminator: Maps samples to logits, high for real ones. It must not end in a sigmoid.
    """

    def __init__(
        self, generator: keras.Layer, discriminator: keras.Layer, latent_dim: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.generator, self.discriminator = generator, discriminator
        self.latent_dim = parsers.parse("GAN", "latent_dim", latent_dim, parsers.integer(1))
        self.seed_generator = keras.random.SeedGenerator()
        last = getattr(discriminator, "layers", [discriminator])[-1]
        if getattr(last, "activation", None) is keras.activations.sigmoid:
            raise ValueError("GAN: the discriminator must return logits. Remove its last sigmoid.")

    def input_specs(self) -> dict[str, TensorSpec]:
        sample = self.generator(keras.KerasTensor((None, self.latent_dim)))
        return {"real": TensorSpec(sample.shape[1:], self.variable_dtype)}

    def objectives(self) -> dict[str, Objective]:
        return {
            "discriminator": Objective(self.discriminator_loss, self.discriminator),
            "generator": Objective(self.generator_loss, self.generator),
        }

    def default_optimizers(self) -> dict[str, Any]:
        return {name: keras.optimizers.Adam(2e-4, beta_1=0.5) for name in self.objectives()}

    def discriminator_loss(self, batch: Batch, training: bool) -> Tensor:
        fake = ops.stop_gradient(self._fakes(batch, training))
        return self._surprise(batch["real"], 1, training) + self._surprise(fake, -1, training)

    def generator_loss(self, batch: Batch, training: bool) -> Tensor:
        return self._surprise(self._fakes(batch, training), 1, training)

    def call(self, latents: Tensor, training: bool | None = None) -> Tensor:
        return self.generator(latents, training=training)

    def _fakes(self, batch: Batch, training: bool) -> Tensor:
        shape = (ops.shape(batch["real"])[0], self.latent_dim)
        latents = keras.random.normal(shape, seed=self.seed_generator)
        return self.generator(latents, training=training)

    def _surprise(self, samples: Tensor, sign: int, training: bool) -> Tensor:
        """The cross-entropy of calling `samples` real (1) or fake (-1)."""
        logits = ops.cast(self.discriminator(samples, training=training), self.variable_dtype)
        return ops.mean(ops.softplus(-sign * logits)) / trainer.replica_count()

    def get_config(self) -> dict[str, Any]:
        parts = {"generator": self.generator, "discriminator": self.discriminator}
        saved = keras.saving.serialize_keras_object(parts)
        return {**super().get_config(), **saved, "latent_dim": self.latent_dim}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))
