"""Follows padding through the graph of a Functional model, to where its mask may be gone.

Axis 1 is followed, also while stacking moves it. Where it is unclear which input an output's axis
comes from, the axis counts as a new one without padding, so that no right model is refused.
"""

import weakref
from typing import Any, NamedTuple

import keras

from kerasx.backend import private
from kerasx.backend.masks import Trial, masks_after_call
from kerasx.sequences.padding_readers import is_reader, needing_mask, unmasked_reader_in

_MASK_NAMES = ("padding_mask", "attention_mask")
# Keras's layers and operations, by the class names that they have in saved files.
_ATTENTIONS = {"Attention", "MultiHeadAttention", "GroupedQueryAttention"}
_MERGES = {"Merge", "Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Maximum", "Minimum"}
_MERGES |= {"Where", "Concatenate"}
_RESIZES = {"BaseConv", "BaseDepthwiseConv", "BaseSeparableConv", "BasePooling", "Pad"}
_RESIZES |= {"Cropping1D", "UpSampling1D", "ZeroPadding1D"}
_TRANSPOSES = {"Permute", "Transpose", "Swapaxes", "Moveaxis"}
_ADD_AXIS = {"Stack", "ExpandDims"}
_PER_TOKEN = {"Dense", "Dropout", "Activation", "LayerNormalization", "RMSNormalization"}
_DROP_AXIS = {"Mean", "Sum", "Max", "Min", "Amax", "Amin", "Prod", "Median", "Squeeze"}

_trials: weakref.WeakKeyDictionary[Any, dict[Any, Trial]] = weakref.WeakKeyDictionary()
_readers: weakref.WeakKeyDictionary[Any, dict[Any, str | None]] = weakref.WeakKeyDictionary()


class Axis(NamedTuple):
    """What is known of a tensor's axis 1."""

    identity: object
    masked_by: str | None = None  # the layer whose Keras mask showed padding on it
    named_mask: str | None = None  # the input or argument that showed padding on it
    has_mask: bool = False  # whether the tensor has a Keras mask when the model runs
    lost_at: str | None = None  # the step from which that mask no longer shows the padding
    is_mask: bool = False  # the tensor is a named mask, or is made of nothing else
    stripped: tuple[tuple[int, str], ...] = ()  # tensors whose masks an earlier layer took, and it
    misread: str | None = None  # an earlier layer that took padding for tokens
    moved: "tuple[int, Axis] | None" = None  # a padded axis that is now elsewhere, and where

    @property
    def is_padded(self) -> bool:
        return bool(self.masked_by or self.named_mask)

    @property
    def shows_padding(self) -> bool:
        return self.has_mask and not self.lost_at


_Input = tuple[keras.KerasTensor, Axis]


def axis_of(x: keras.KerasTensor) -> Axis:
    return _follow([x], {})[0]


def tokens_axis_of(x: keras.KerasTensor) -> Axis:
    """Like `axis_of`, but behind an axis of choices the tokens may have moved to axis 2."""
    axis = axis_of(x)
    if len(x.shape) != 4 or not axis.moved or axis.moved[0] != 2:
        return axis
    if private.symbolic_mask(x) is not None:
        return Axis(object(), has_mask=True)
    return axis.moved[1]._replace(has_mask=False)


def misread_in_call() -> str | None:
    """The `misread` of the custom layer that Keras is running to find its shapes."""
    layer, args, kwargs = private.enclosing_call()
    if not isinstance(layer, keras.Layer):
        return None
    step = private.Step(None, layer, args, kwargs, [])
    inputs = [(x, _as_named(x, axis_of(x), path[-1])) for path, x in _tensors_by_path(step).items()]
    # A mask that was lost before this layer has a message of its own.
    return _misread(step, inputs) if any(axis.shows_padding for _, axis in inputs) else None


def _follow(tensors: list[keras.KerasTensor], known: dict[int, Axis]) -> list[Axis]:
    """`known` is by `id`. There is no recursion over the steps, of which there may be thousands."""
    waiting = list(tensors)
    while waiting:
        x = waiting[-1]
        if id(x) in known:
            waiting.pop()
        elif (step := private.step_behind(x)) is None:
            known[id(x)] = _as_named(x, Axis(object()), x.name)
        elif missing := [y for y in _tensors_by_path(step).values() if id(y) not in known]:
            waiting += missing
        else:
            known |= zip(map(id, step.outputs), _through(step, known), strict=True)
    return [known[id(x)] for x in tensors]


def _through(step: private.Step, known: dict[int, Axis]) -> list[Axis]:
    tensors = _tensors_by_path(step)
    stripped = dict(pair for x in tensors.values() for pair in known[id(x)].stripped)
    inputs = []
    for path, x in tensors.items():
        axis = _as_named(x, known[id(x)], path[-1])._replace(stripped=())
        if id(x) in stripped:
            axis = axis._replace(has_mask=False, lost_at=stripped[id(x)])
        inputs.append((x, axis))
    if not (axes := _through_model(step, inputs)):
        misread = _misread(step, inputs)
        axes = [axis._replace(misread=misread) for axis in _through_step(step, inputs)]
    # It takes the masks off its own inputs, so a residual connection around it has none.
    if any(axis.has_mask for _, axis in inputs) and any(
        isinstance(x, keras.layers.MultiHeadAttention)
        for x in private.layers_within(step.operation)
    ):
        stripped |= dict.fromkeys(_trial(step, inputs).stripped, step.operation.name)
    return [axis._replace(stripped=tuple(stripped.items())) for axis in axes]


def _misread(step: private.Step, inputs: list[_Input]) -> str | None:
    if earlier := next((axis.misread for _, axis in inputs if axis.misread), None):
        return earlier
    if not any(axis.masked_by for _, axis in inputs):
        return None
    layer = step.operation
    if is_reader(layer):
        axes = [axis for y in needing_mask(step) for x, axis in inputs if x is y]
        is_lost = any(x.masked_by for x in axes) and not any(x.shows_padding for x in axes)
        return f"'{layer.name}', in an earlier model," if is_lost else None
    if not any(map(is_reader, private.layers_within(layer))):
        return None
    padded = frozenset(id(x) for x, axis in inputs if axis.masked_by or axis.is_mask)
    masked = frozenset(id(x) for x, axis in inputs if axis.masked_by and axis.shows_padding)
    known = {} if step.node is None else _readers.setdefault(step.node, {})
    if (padded, masked) not in known:
        known[padded, masked] = unmasked_reader_in(step, padded, masked)
    name = known[padded, masked]
    return name and f"'{name}', within '{layer.name}',"


def _tensors_by_path(step: private.Step) -> dict[tuple[Any, ...], keras.KerasTensor]:
    leaves = keras.tree.flatten_with_path((step.args, step.kwargs))
    # Keras 3.12 records the inputs' Keras masks as arguments too.
    masks = {id(private.symbolic_mask(x)) for _, x in leaves}
    return {
        path: x for path, x in leaves if isinstance(x, keras.KerasTensor) and id(x) not in masks
    }


def _as_named(x: keras.KerasTensor, axis: Axis, name: Any) -> Axis:
    if len(x.shape) == 2 and str(name).endswith(_MASK_NAMES):
        return axis._replace(named_mask=axis.named_mask or name, is_mask=True)
    return axis


def _through_model(step: private.Step, inputs: list[_Input]) -> list[Axis] | None:
    """None unless the step is a model with a graph of its own."""
    model = step.operation
    inner = getattr(model, "inputs", None) if isinstance(model, keras.Model) else None
    if not inner:
        return None
    given = step.args[0] if step.args else step.kwargs.get("inputs")
    if isinstance(given, dict) and all(x.name in given for x in inner):
        given = [given[x.name] for x in inner]
    if len(outer := keras.tree.flatten(given)) != len(inner):
        return None
    axes = {id(x): axis for x, axis in inputs}
    known = {
        id(x): _as_named(x, axes.get(id(y), Axis(object())), x.name)
        for x, y in zip(inner, outer, strict=True)
    }
    return _follow(model.outputs, known)


def _through_step(step: private.Step, inputs: list[_Input]) -> list[Axis]:
    if all(axis.is_mask for _, axis in inputs):
        return [inputs[0][1]] * len(step.outputs)
    return [_output_axis(step, inputs, index) for index in range(len(step.outputs))]


def _output_axis(step: private.Step, inputs: list[_Input], index: int) -> Axis:
    output, name = step.outputs[index], step.operation.name
    moved = _moved(step, inputs, output)
    if moved and moved[0] != 1:
        place, axis = moved
        return Axis(object(), moved=(place, axis._replace(lost_at=axis.lost_at or name)))
    sources = [moved[1]] if moved else _sources(step, inputs, output)
    if step.kwargs.get("padding_mask") is False and "CrossAttention" not in _kinds(step):
        sources = [Axis(axis.identity) for axis in sources]
    masked_by = next((axis.masked_by for axis in sources if axis.masked_by), None)
    masks_first = sorted(sources, key=lambda axis: not axis.is_mask)
    named_mask = next((axis.named_mask for axis in masks_first if axis.named_mask), None)
    if not masked_by and sources and _hides_a_mask(step, inputs, output):
        masked_by = name
    has_mask = _has_mask(step, inputs, index, is_expected=bool(masked_by))
    masked_by = masked_by or (name if has_mask else None)
    lost_at = next((axis.lost_at for axis in sources if axis.lost_at), None)
    if has_mask and not any(axis.has_mask and axis.lost_at for axis in sources):
        lost_at = name if _dilutes_mask(step, inputs) else None
    elif masked_by:
        lost_at = lost_at or name
    identity = sources[0].identity if sources else object()
    return Axis(identity, masked_by, named_mask, has_mask, lost_at)


def _moved(
    step: private.Step, inputs: list[_Input], output: keras.KerasTensor
) -> tuple[int, Axis] | None:
    """Where a padded axis lies after a step that adds or drops another axis, or keeps them all."""
    places = [
        (x, axis.moved or (1, axis))
        for x, axis in inputs
        if axis.moved or (axis.is_padded and not axis.is_mask)
    ]
    if not places:
        return None
    x, (place, axis) = places[0]
    kinds, before, after = _kinds(step), len(x.shape), len(output.shape)
    if kinds & (_MERGES | _PER_TOKEN):
        return (place, axis) if place != 1 and before == after else None
    if "Reshape" in kinds and (before, after) == (3, 4):
        # The choices were folded into the batch.
        return (2, axis) if x.shape[1:] == output.shape[2:] else None
    changed = keras.tree.flatten(getattr(step.operation, "axis", None))
    if before < 3 or len(changed) != 1 or not isinstance(changed[0], int):
        return None
    if kinds & _ADD_AXIS:
        return place + (changed[0] % after <= place), axis
    if kinds & _DROP_AXIS and before > after > 2 and changed[0] % before != place:
        return place - (changed[0] % before < place), axis
    return None


def _has_mask(step: private.Step, inputs: list[_Input], index: int, *, is_expected: bool) -> bool:
    """Symbolic tensors lack the masks that nested models and many custom layers pass on."""
    mask = private.symbolic_mask(step.outputs[index])
    is_declared = mask is not None and len(mask.shape) == 2
    if is_declared and all(a.has_mask == (private.symbolic_mask(x) is not None) for x, a in inputs):
        return True
    is_expected = is_expected or "TokenClassificationHead" in _kinds(step)
    if is_expected and isinstance(step.operation, keras.Layer):
        return _trial(step, inputs).has_mask[index]
    return is_declared


def _kinds(step: private.Step) -> set[str]:
    classes = type(step.operation).__mro__
    return {x.__name__ for x in classes if x.__module__.startswith(("keras.", "kerasx."))}


def _sources(step: private.Step, inputs: list[_Input], output: keras.KerasTensor) -> list[Axis]:
    """The axes of those inputs that run along the axis 1 of `output`."""
    kinds, rank = _kinds(step), len(output.shape)
    if rank < 3 or output.shape[1] == 1 or kinds & _TRANSPOSES:
        return []
    if kinds & (_MERGES | _RESIZES):
        return [axis for x, axis in inputs if len(x.shape) == rank and x.shape[1] != 1]
    if "GetItem" in kinds and isinstance(part := _index_of_axis(step), slice):
        # Of a sequence of unknown length, even `x[:, :1]` has an unknown length.
        bounds = part.start or 0, -1 if part.stop is None else part.stop
        is_open = all(isinstance(x, int) for x in bounds) and bounds[0] >= 0 > bounds[1]
        return [inputs[0][1]] if is_open and len(inputs[0][0].shape) > 2 else []
    masks = [axis for _, axis in inputs if axis.is_mask]
    others = [(x, axis) for x, axis in inputs if not axis.is_mask]
    if kinds & _ATTENTIONS:
        query = step.kwargs.get("query", others[0][0])
        own = next((axis for x, axis in others if x is query), Axis(object()))
        is_self = "SelfAttention" in kinds or all(x.identity is own.identity for _, x in others)
        return [own, *masks] if is_self else [own]
    fitting = [(x, axis) for x, axis in others if x.shape[:2] == output.shape[:2]]
    # A mask that may belong to a sequence of another length says nothing about this one.
    if not any(output.shape[1] in x.shape[1:] for x, axis in inputs if axis.is_mask):
        masks = []
    # Token ids, segment ids and the like are parts of one sequence.
    sequences = {axis.identity if len(x.shape) > 2 else None for x, axis in fitting}
    axes = [axis for _, axis in fitting]
    if len(sequences) == 1 or len(masks) >= len(sequences) > 0:
        return axes + masks
    return axes if all(axis.is_padded for axis in axes) else []


def _index_of_axis(step: private.Step) -> Any:
    key = step.args[1]
    return key[1] if isinstance(key, tuple) and len(key) > 1 and key[0] is not ... else None


def _hides_a_mask(step: private.Step, inputs: list[_Input], output: keras.KerasTensor) -> bool:
    """Whether a layer with inputs of one length holds another that makes a Keras mask."""
    return all(x.shape[:2] == output.shape[:2] for x, _ in inputs) and any(
        getattr(x, "mask_zero", False) or isinstance(x, keras.layers.Masking)
        for x in private.layers_within(step.operation)
    )


def _dilutes_mask(step: private.Step, inputs: list[_Input]) -> bool:
    """`Concatenate` gives an input without a mask one that is true everywhere."""
    if not isinstance(step.operation, keras.layers.Concatenate):
        return False
    along_tokens = step.operation.axis % len(inputs[0][0].shape) == 1
    return any(not axis.has_mask and (axis.is_padded or not along_tokens) for _, axis in inputs)


def _trial(step: private.Step, inputs: list[_Input]) -> Trial:
    masked = frozenset(id(x) for x, axis in inputs if axis.has_mask)
    trials = _trials.setdefault(step.node, {})
    if masked not in trials:
        try:
            trials[masked] = masks_after_call(step.operation, step.args, step.kwargs, masked)
        except (
            Exception
        ):  # A layer that cannot run on made-up values gets the benefit of the doubt.
            trials[masked] = Trial([True] * len(step.outputs), set())
    return trials[masked]
