"""A loss between the features that a frozen model finds in two images."""

import base64
import io
from typing import Any, Self

import keras
import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import magnitude
from kerasx.base.channel_axes import axis_at_rank
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, merge_axes
from kerasx.checks import Checks
from kerasx.images.image_loss import ImageLoss, weighted_pair
from kerasx.inputs.images import with_channel_axis
from kerasx.inputs.pixels import Images


class FrozenModel:
    """Holds a model where Keras does not look for weights, and runs it without changing them.

    Keras would put them into the trained model's checkpoints, which then fit no other loss.
    """

    def __init__(self, model: Any) -> None:
        model = model.model if isinstance(model, FrozenModel) else model
        if not isinstance(model, keras.Model) or not model.built:
            raise TypeError("a Keras model that is built")
        self.model: keras.Model = model

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "model":
            raise AttributeError(name)
        return getattr(self.model, name)

    def __call__(self, images: Tensor) -> Any:
        trained, others = (
            [ops.stop_gradient(ops.convert_to_tensor(variable)) for variable in variables]
            for variables in (self.model.trainable_variables, self.model.non_trainable_variables)
        )
        return self.model.stateless_call(trained, others, images, training=False)[0]

    def get_config(self) -> dict[str, Any]:
        """Holds the weights too, since a model from its own config has random ones."""
        model, weights = keras.saving.serialize_keras_object(self.model), io.BytesIO()
        model.pop("compile_config", None)
        # NumPy's file format knows no bfloat16.
        np.savez(
            weights,
            *(x.astype("float32") if x.dtype.kind == "V" else x for x in self.model.get_weights()),
        )
        return {"model": model, "weights": base64.b64encode(weights.getvalue()).decode()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        model = keras.saving.deserialize_keras_object(config["model"])
        model.set_weights(list(np.load(io.BytesIO(base64.b64decode(config["weights"]))).values()))
        return cls(model)


@register
class PerceptualLoss(ImageLoss):
    """The mean difference between the features of two images, summed over an extractor's outputs.

    The extractor runs in inference mode and is never trained. Its weights are saved in the loss's
    config. It gets the images as they are, so make any scaling part of it; grey images are repeated
    if it takes three channels. Weights per position multiply both images first.

    Examples:
        >>> blur = keras.Sequential([keras.Input((2, 2, 1)), keras.layers.AveragePooling2D(2)])
        >>> float(kerasx.PerceptualLoss(blur)(np.zeros((1, 2, 2, 1)), np.eye(2)[None, ..., None]))
        0.5

    References:
        Johnson, Alahi and Fei-Fei, "Perceptual losses for real-time style transfer and
        super-resolution", 2016.
    """

    extractor: Any = option(
        doc="A built Keras model with one or several outputs, such as some layers of a VGG.",
        parser=FrozenModel,
        kw_only=False,
    )
    output_weights: Any = option(
        None,
        doc="A factor for each output, in the order of `keras.tree.flatten`. By default, 1 each.",
        parser=parsers.optional(parsers.sequence(parsers.factor)),
    )
    kind: str = option(
        "mae",
        doc='`"mae"` for the absolute difference of the features, or `"mse"` for its square.',
        parser=parsers.one_of("mae", "mse"),
    )

    def _formula(self, images: Images) -> Tensor:
        truth, prediction = map(self._features, weighted_pair(images))
        factors = self.output_weights or (1.0,) * len(truth)
        if len(factors) != len(truth):
            raise Checks(self._owner).error(
                f"output_weights has {len(factors)} values, but the extractor has "
                f"{len(truth)} outputs."
            )
        total = 0.0
        for true, predicted, factor in zip(truth, prediction, factors, strict=True):
            errors = merge_axes(predicted - true, 1, len(true.shape))
            total += factor * ops.mean(
                magnitude(errors) if self.kind == "mae" else errors * errors, axis=1
            )
        return total

    def _features(self, images: Tensor) -> list[Tensor]:
        inputs = getattr(self.extractor, "inputs", None) or []
        axis = axis_at_rank(self.channel_axis, len(images.shape))
        if len(inputs) == 1 and len(shape := inputs[0].shape) == len(images.shape):
            # The extractor may have its channels elsewhere than the images, or be one for colour.
            fitting = {images.shape[-1], 3 if images.shape[-1] == 1 else images.shape[-1]}
            axis = next((x for x in (axis or -1, -1, 1) if shape[x] in fitting), axis or -1)
            if shape[axis] == 3 and images.shape[-1] == 1:
                images = ops.repeat(images, 3, axis=-1)
        outputs = self.extractor(with_channel_axis(images, axis))
        return [cast(x, self._sum_dtype) for x in keras.tree.flatten(outputs)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "extractor": self.extractor.get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(
            {**config, "extractor": FrozenModel.from_config(config["extractor"])}
        )


perceptual_loss = as_function(PerceptualLoss)
