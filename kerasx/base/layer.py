"""The base class of layers, which takes options as fields beside Keras's own arguments."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import keras

from kerasx.backend import Tensor, backend, ops, private
from kerasx.backend.masks import attach_mask
from kerasx.base import parsers
from kerasx.base.layer_configs import deserialized, note_holder, serialized
from kerasx.base.options import Configurable, option
from kerasx.base.tensors import is_float, keep
from kerasx.checks import Checks

_KERAS_ARGUMENTS = ("name", "dtype", "trainable", "autocast", "activity_regularizer")


class Layer(Configurable, private.FilteredLosses):
    """A layer whose options are `option` fields. A subclass makes its sublayers in `__post_init__`.

    Keras casts no input, since that would round masks and biases: `call` casts what it needs.
    """

    _other_arguments: ClassVar[dict[str, str]] = {
        "**kwargs": f"Keras's arguments of any layer: `{'`, `'.join(_KERAS_ARGUMENTS)}`."
    }

    _reviews_graph_calls: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        has_own_init = "__init__" in vars(cls)
        super().__init_subclass__(**kwargs)
        for field in cls._options():
            # torch keeps sublayers apart from attributes, so a default on the class would hide one.
            if field.name in vars(cls):
                delattr(cls, field.name)
        if not has_own_init:
            cls.__init__ = _with_keras_arguments(cls.__init__)  # type: ignore[method-assign]

    @backend.without_autograph
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        kwargs = {name: ragged_as_masked(value) for name, value in kwargs.items()}
        if self._reviews_graph_calls and _is_building_graph(*args, *kwargs.values()):
            positional = inspect.signature(self.call).bind_partial(*args).arguments
            kwargs |= self._review_graph_call(positional | kwargs)
        return super().__call__(*map(ragged_as_masked, args), **kwargs)

    def _review_graph_call(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """May refuse a call while a model is built. Returns the keyword arguments to replace."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in self._options():
            note_holder(getattr(self, field.name), self.name)

    def _checked(self, outputs: Tensor, checks: Checks, training: bool | None) -> Tensor:
        """Enforces the checks. After a failure that could not raise, the outputs are NaN.

        In training, that would ruin the weights of later layers. There the outputs stay finite,
        and the loss becomes infinite instead.
        """
        outputs = checks.enforce(outputs)
        if not checks._passed:
            return outputs
        if not (backend.is_fused() and (training or backend.is_recorded())):
            return keras.tree.map_structure(checks.mark, outputs)
        self.add_loss(penalty := checks.mark(ops.zeros((), "float32"), is_loss=True))
        passed = penalty == 0
        return keras.tree.map_structure(lambda x: keep(x, passed | ops.isfinite(x)), outputs)

    def _usable_losses(self, losses: list[Tensor]) -> list[Tensor]:
        """Keras would fail on a loss that `_checked` has added inside a loop or `keras.remat`."""
        in_reach = list(filter(backend.is_in_reach, losses))
        if len(in_reach) < len(losses) and backend.is_tracing() and not private.running_model()[1]:
            warnings.warn(
                f"{self._owner}: inside a compiled loop or keras.remat, a failed check cannot "
                "reach the loss. Try the data with kerasx.preflight, then pass check_values=False.",
                stacklevel=2,
            )
        return in_reach

    def get_config(self) -> dict[str, Any]:
        options = {name: serialized(value) for name, value in super().get_config().items()}
        return {**keras.layers.Layer.get_config(self), **options}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(
            **{name: deserialized(value, config.get("name")) for name, value in config.items()}
        )

    def get_build_config(self) -> dict[str, Any] | None:
        """Adds the policies of quantized sublayers, which have no config of their own."""
        config = self._build_shapes()
        quantized = {
            path: x.dtype_policy.name
            for path, x in self._sublayers().items()
            if x.quantization_mode
        }
        return {**config, "quantized": quantized} if config and quantized else config

    def build_from_config(self, config: dict[str, Any]) -> None:
        super().build_from_config(config)
        for path, sublayer in self._sublayers().items():
            if policy := config.get("quantized", {}).get(path):
                sublayer.dtype_policy = policy

    def _build_shapes(self) -> dict[str, Any] | None:
        shapes: dict[str, Any] | None = super().get_build_config()
        return shapes

    def _sublayers(self) -> dict[str, keras.Layer]:
        """Each layer within this one, by its attribute names."""
        found = {}
        for name, value in backend.attributes_of(self).items():
            if isinstance(value, keras.Layer):
                found[name] = value
            if isinstance(value, Layer):
                found |= {f"{name}.{path}": x for path, x in value._sublayers().items()}
        return found


def _is_building_graph(*arguments: Any) -> bool:
    return any(isinstance(x, keras.KerasTensor) for x in arguments) or private.in_symbolic_scope()


def _with_keras_arguments(set_options: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(set_options)
    def initialise(self: Layer, *args: Any, **kwargs: Any) -> None:
        given = {name: kwargs.pop(name) for name in _KERAS_ARGUMENTS if name in kwargs}
        keras.layers.Layer.__init__(self, **{**given, "autocast": False, "trainable": True})
        set_options(self, *args, **kwargs)
        # Only the setter freezes sublayers, and on TensorFlow only if the value changes.
        if not given.get("trainable", True):
            self.trainable = False

    signature = inspect.signature(set_options)
    others = inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)
    initialise.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[*signature.parameters.values(), others]
    )
    return initialise


check_values_option = functools.partial(
    option,
    True,
    doc="False skips the checks of the input's values, such as that a mask holds only 0 and 1.",
    parser=parsers.flag,
)


def ragged_as_masked(x: Any) -> Any:
    """Pads ragged features, and gives them a Keras mask. Anything else stays as it is."""
    if not (isinstance(x, backend.ragged_types) and is_float(x)):
        return x
    dense, present = ops.padded(x)
    # From nested lists, the axis of the features counts as ragged too.
    has_features = len(present.shape) == len(dense.shape)
    return attach_mask(dense, ops.any(present, axis=-1) if has_features else present)
