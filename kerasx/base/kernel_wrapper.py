"""The base of wrappers that run a dense or convolution layer with other kernels than its own."""

import functools
from collections.abc import Iterator
from typing import Any

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base.layer import Layer
from kerasx.base.options import option
from kerasx.checks import Checks

# For each kind of layer, its kernels and the adjacent axes that make up their output channels.
_KERNELS: dict[tuple[type, ...], dict[str, tuple[int, ...]]] = {
    (keras.layers.Dense, keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D): {
        "kernel": (-1,)
    },
    (keras.layers.Conv1DTranspose, keras.layers.Conv2DTranspose, keras.layers.Conv3DTranspose): {
        "kernel": (-2,)
    },
    (keras.layers.DepthwiseConv1D, keras.layers.DepthwiseConv2D): {"kernel": (-2, -1)},
    (keras.layers.SeparableConv1D, keras.layers.SeparableConv2D): {
        "depthwise_kernel": (-2, -1),
        "pointwise_kernel": (-1,),
    },
}


def _layer_with_kernels(value: Any) -> Any:
    if not isinstance(value, tuple(_KERNELS)):
        raise TypeError("a Dense or convolution layer")
    return value


def _refuse_quantization(owner: str, *_: Any, **__: Any) -> None:
    raise NotImplementedError(f"{owner} needs its layer's float kernel, which stays as it is.")


class KernelWrapper(Layer):
    """A subclass defines `_changed_kernel`."""

    layer: Any = option(
        doc="`Dense`, or a plain, transposed, depthwise or separable convolution. It may be "
        "trained already. Its dtype policy is the one that counts.",
        parser=_layer_with_kernels,
        kw_only=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = self.layer.supports_masking
        # `Model.quantize` calls the wrapped layer directly, and leaves it in floats if it refuses.
        vars(self.layer)["quantize"] = functools.partial(_refuse_quantization, self._owner)

    def _changed_kernel(self, name: str, kernel: Tensor, channel_axes: tuple[int, ...]) -> Tensor:
        raise NotImplementedError

    @property
    def compute_dtype(self) -> str:
        # Otherwise mixed precision would round the master copy before it is changed.
        return str(self.variable_dtype)

    def build(self, input_shape: Any) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.layer.compute_output_shape(input_shape)

    def compute_output_spec(self, inputs: Any) -> Any:
        return self.layer.compute_output_spec(inputs)

    @backend.never_compile
    def call(self, inputs: Tensor) -> Tensor:
        variables = self.layer.variables
        # A scope sees nothing of the one around it, so every variable goes in, and changes out.
        values = list(zip(variables, self._values_of(variables), strict=True))
        scope = keras.StatelessScope(values, collect_losses=True)
        before = [scope.get_current_value(variable) for variable in variables]
        with scope:
            outputs = self.layer(inputs)
        for variable, value in zip(variables, before, strict=True):
            if scope.get_current_value(variable) is not value:
                variable.assign(scope.get_current_value(variable))
        for loss in scope.losses:
            self.layer.add_loss(loss)
        return outputs

    def _kernels(self) -> Iterator[tuple[str, keras.Variable, tuple[int, ...]]]:
        """Each kernel's name and variable, and the axes of its output channels."""
        if not self.layer.built:
            raise Checks(self._owner).error("there are no weights yet. Build or call the layer.")
        if getattr(self.layer, "lora_enabled", False) or self.layer.quantization_mode:
            raise Checks(self._owner).error(
                f"the layer {self.layer.name!r} uses LoRA or is quantized already. Copy its float "
                "kernel to a plain layer, and wrap that."
            )
        kernels = next(names for kinds, names in _KERNELS.items() if isinstance(self.layer, kinds))
        return ((name, getattr(self.layer, name), axes) for name, axes in kernels.items())

    def _values_of(self, variables: list[keras.Variable]) -> list[Tensor]:
        """The layer's `variables` as `call` uses them."""
        changed = {
            id(kernel): self._changed_kernel(name, ops.convert_to_tensor(kernel), axes)
            for name, kernel, axes in self._kernels()
        }
        return [changed[id(x)] if id(x) in changed else ops.convert_to_tensor(x) for x in variables]
