"""A generative adversarial network."""

from typing import Any, Self

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.options import register
from kerasx.structures.specs import TensorSpec
from kerasx.training.multi_optimizer import MultiOptimizerModel
from kerasx.training.named_inputs import NamedBatch
from kerasx.training.objectives import Objective


@register
class GAN(MultiOptimizerModel):
    """Trains `discriminator`, then `generator`, on the non-saturating loss (Goodfellow, 2014).

    `fit(real)` takes samples alone, and `predict(latents)` generates. Both optimizers are
    `Adam(2e-4, beta_1=0.5)` by default.

    Args:
        generator: Maps `(batch, latent_dim)` standard normal values to samples.
        discriminator: Maps samples to logits, high for real ones. It must not end in a sigmoid.
        latent_dim: The number of normal values per sample.
        **kwargs: Keras's arguments of any model, such as `name`.

    Call arguments:
        latents: `(batch, latent_dim)`.
        training: Passed to the generator.

    Returns:
        The generator's samples, `(batch, ...)`.

    Examples:
        >>> gan = kerasx.GAN(keras.layers.Dense(3), keras.layers.Dense(1), latent_dim=2)
        >>> gan.compile()
        >>> sorted(gan.train_on_batch(np.ones((4, 3)), return_dict=True))
        ['discriminator_loss', 'generator_loss', 'loss']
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

    def discriminator_loss(self, batch: NamedBatch, training: bool) -> Tensor:
        """The loss of telling real samples from generated ones.

        Args:
            batch: Holds the samples as `"real"`.
            training: Whether this is a training step.
        """
        fake = ops.stop_gradient(self._fakes(batch, training))
        return self._negative_log_likelihood(
            batch["real"], 1, training
        ) + self._negative_log_likelihood(fake, -1, training)

    def generator_loss(self, batch: NamedBatch, training: bool) -> Tensor:
        """The loss of having generated samples taken for real.

        Args:
            batch: Holds real samples, of which only the number is used.
            training: Whether this is a training step.
        """
        return self._negative_log_likelihood(self._fakes(batch, training), 1, training)

    def call(self, latents: Tensor, training: bool | None = None) -> Tensor:
        return self.generator(latents, training=training)

    def _fakes(self, batch: NamedBatch, training: bool) -> Tensor:
        shape = (ops.shape(batch["real"])[0], self.latent_dim)
        latents = keras.random.normal(shape, seed=self.seed_generator)
        return self.generator(latents, training=training)

    def _negative_log_likelihood(self, samples: Tensor, sign: int, training: bool) -> Tensor:
        """The discriminator's loss if `samples` are real (`sign` 1) or fake (`sign` -1)."""
        logits = ops.cast(self.discriminator(samples, training=training), self.variable_dtype)
        return ops.mean(ops.softplus(-sign * logits)) / backend.replica_count

    def get_config(self) -> dict[str, Any]:
        parts = {"generator": self.generator, "discriminator": self.discriminator}
        saved = keras.saving.serialize_keras_object(parts)
        return {**super().get_config(), **saved, "latent_dim": self.latent_dim}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))
