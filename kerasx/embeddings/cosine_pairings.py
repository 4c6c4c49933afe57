"""Refuses a model whose loss takes cosines for something else, or something else for cosines.

Values cannot tell: cosines are possible logits, and probabilities are possible cosines.
"""

from typing import Any

import keras

from kerasx.backend import backend, private
from kerasx.checks import Checks
from kerasx.checks.compiled import running_pass
from kerasx.checks.pairings import Pairings


def _running_pairings(checks: Checks) -> Pairings | None:
    # `torch.compile` must not meet Python's stack. Keras runs the model once before it.
    if not checks.enabled or (backend.is_compiling() and not backend.is_tracing()):
        return None
    running, _ = running_pass()
    return None if running is None else running.pairings


def refuse_probabilities(loss: keras.Loss, checks: Checks) -> None:
    """Raises if the running model gives this loss of cosines a softmax or a sigmoid."""
    pairings = _running_pairings(checks)
    for output in pairings._outputs_of(loss) if pairings else ():
        if output.activation.name:
            raise checks.error(
                f"output {output.name!r} is a {output.activation.name}, but must hold cosines. "
                "End the model in kerasx.CosineHead, with no activation after it."
            )


def refuse_other_losses(head: keras.Layer, checks: Checks) -> None:
    """Raises if the running model's loss takes this head's cosines for logits or probabilities."""
    if (pairings := _running_pairings(checks)) is None:
        return
    for output, objects in pairings._objects.items():
        name = next(filter(None, map(_name_if_of_classes, objects)), None)
        if name and _ends_in(private.running_model()[0], output.position, head):
            raise checks.error(
                f"output {output.name!r} holds cosines, but {name} takes logits or probabilities. "
                "Use head.default_loss(), ArcFaceLoss or CosFaceLoss. For logits, put "
                "keras.layers.Rescaling(30) after the head."
            )


def _name_if_of_classes(given: Any) -> str | None:
    """The name of a loss that takes logits or probabilities."""
    kind = getattr(given, "loss_class", type(given))
    if issubclass(kind, keras.Loss):
        options = given.get_config() if kind is type(given) else [x.name for x in kind._options()]
        return kind.__name__ if "from_logits" in options else None
    name = given if isinstance(given, str) else getattr(given, "__name__", "")
    is_of_keras = isinstance(given, str) or getattr(given, "__module__", "").startswith("keras.")
    return name if is_of_keras and name.lower().endswith("crossentropy") else None


def _ends_in(model: Any, position: int, head: keras.Layer) -> bool:
    """Only a Functional or Sequential model shows that."""
    symbols = getattr(model, "outputs", None) or ()
    if position >= len(symbols) or (step := private.step_behind(symbols[position])) is None:
        return False
    index = next(at for at, x in enumerate(step.outputs) if x is symbols[position])
    return step.operation is head or _ends_in(step.operation, index, head)
