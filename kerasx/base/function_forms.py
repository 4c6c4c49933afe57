"""Makes the snake_case function of a loss or metric class, such as `dice_loss` of `DiceLoss`."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, Self

import keras

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base.loss import Loss
from kerasx.base.loss_sums import Addable, Mean
from kerasx.base.metric import Metric
from kerasx.base.options import register
from kerasx.base.tensors import to_tensor
from kerasx.checks import Checks
from kerasx.checks.passes import stand_in


@functools.cache
def as_function(cls: type[Loss] | type[Metric]) -> Callable[..., Tensor]:
    """Returns `function(y_true, y_pred, sample_weight=None, **options)` for a loss or metric class.

    The function has the class's name in snake_case. It saves with a model if the class is
    registered, and under the same package.

    Args:
        cls: A subclass of `Loss` or `Metric`.

    Returns:
        A function that gives the loss, or the metric's score, of one batch.

    Examples:
        >>> class MissRate(kerasx.extend.CountMetric):
        ...     def formula(self, counts):
        ...         return counts.fn / (counts.tp + counts.fn)
        >>> miss_rate = kerasx.extend.as_function(MissRate)
        >>> float(miss_rate([1, 1], [0.9, 0.6], threshold=0.7))
        0.5
    """
    if not (inspect.isclass(cls) and issubclass(cls, Loss | Metric)):
        raise TypeError(
            f"as_function: cls must be a subclass of kerasx.extend.Loss or Metric; got {cls!r}."
        )
    return LossFunction(cls, cls._default_name) if issubclass(cls, Loss) else _metric_function(cls)


@register
class LossFunction(Addable):
    """The function form of a loss class.

    It is a `Loss` object, because Keras would wrap a plain function and drop its masks, position
    weights and single channel.
    """

    def __init__(self, loss_class: type[Loss], name: str) -> None:
        super().__init__(name)
        self.loss_class = loss_class
        summary = f"Computes `{loss_class.__name__}(**options)(y_true, y_pred, sample_weight)`."
        _describe(self, loss_class, name, summary)

    @backend.never_compile
    def __call__(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, **options: Any
    ) -> Tensor:
        return self.loss_class(**options)(y_true, y_pred, sample_weight)

    def _is_real(self, y_true: Any) -> Tensor | None:
        return self.loss_class()._is_real(y_true)

    def _means(self, y_true: Any, y_pred: Any, sample_weight: Any) -> list[Mean]:
        return self.loss_class()._means(y_true, y_pred, sample_weight)

    def __repr__(self) -> str:
        return f"<function {self.__module__.partition('.')[0]}.{self.name}>"

    def get_config(self) -> dict[str, Any]:
        return {"loss_class": keras.saving.get_registered_name(self.loss_class), "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        loss_class = keras.saving.get_registered_object(config["loss_class"])
        if loss_class is None:
            raise ValueError(
                f"{config['name']}: its class {config['loss_class']!r} is not registered. Import "
                "the module that defines it before loading, or pass it in custom_objects."
            )
        return cls(loss_class, config["name"])


def _metric_function(cls: type[Metric]) -> Callable[..., Tensor]:
    @backend.never_compile
    def function(y_true: Any, y_pred: Any, sample_weight: Any = None, **options: Any) -> Tensor:
        wrapper, weights, mask = private.wrapper_call()
        for name in options.keys() & {*cls._not_for_function, *cls._dropped_options}:
            if wrapper is None:
                raise TypeError(f"{function.__name__}: it has no option {name}. Leave it out.")
            del options[name]  # A saved wrapper passes whatever it was made with.
        if private.wrapped_function(wrapper) is not function:
            return cls._for_function(options)._score_batch(y_true, y_pred, sample_weight)
        if not hasattr(wrapper, "_streamed"):
            _stream(wrapper, cls(**{**options, "name": wrapper.name}))
        wrapper._streamed.update_state(y_true, y_pred, weights)
        # The wrapper still takes its own mean, with its weights.
        like = mask if weights is None else weights
        return ops.zeros(() if like is None else ops.shape(to_tensor(like, "weights", Checks(""))))

    summary = f"Computes `{cls.__name__}` of one batch. In `compile()`, it acts as the class."
    _describe(function, cls, cls._default_name, summary)
    function.metric_class = cls  # type: ignore[attr-defined]
    package, is_registered, _ = keras.saving.get_registered_name(cls).partition(">")
    if is_registered:
        keras.saving.register_keras_serializable(package)(function)
    return function


def _stream(wrapper: Any, metric: Metric) -> None:
    """Keras's wrapper of a function would average the batches' scores, which is not the data's."""

    def result(_: Any) -> Tensor | dict[str, Tensor]:
        scores = keras.tree.flatten(metric.result())
        # A metric of rows has no score in training, and so logs no key.
        return ops.mean(ops.stack(scores)) if scores else {}

    def reset_state(reset_wrapper: Callable[[], None]) -> None:
        reset_wrapper()
        metric.reset_state()

    wrapper._streamed = metric  # Keras tracks it, and so carries its state through a step.
    stand_in(wrapper, "result", result)
    stand_in(wrapper, "reset_state", reset_state)


def _describe(function: Any, cls: type, name: str, summary: str) -> None:
    """Gives `function` its name, and the signature and docstring that follow from `cls`."""
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    tensors = [
        inspect.Parameter("y_true", positional),
        inspect.Parameter("y_pred", positional),
        inspect.Parameter("sample_weight", positional, default=None),
    ]
    left_out = getattr(cls, "_not_for_function", ())
    options = [
        x if x.kind is x.VAR_KEYWORD else x.replace(kind=x.KEYWORD_ONLY)
        for x in inspect.signature(cls).parameters.values()
        if x.name not in left_out
    ]
    function.__name__ = function.__qualname__ = name
    function.__module__ = cls.__module__
    function.__signature__ = inspect.Signature(tensors + options)
    entries = rf"^    ({'|'.join(left_out)}): .*\n(        .*\n)*"
    function.__doc__ = re.sub(entries, "", f"{summary}\n\n{cls.__doc__}", flags=re.MULTILINE)
