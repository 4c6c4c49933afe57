"""Each target's log-probability under a projection to the vocabulary, without all the logits."""

from typing import Any

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.tensors import (
    both,
    cast,
    dtype_of,
    fixed_size,
    is_float,
    keep,
    shape_text,
    sizes_agree,
    to_tensor,
)
from kerasx.checks import Checks
from kerasx.inputs.reader import with_same_sizes
from kerasx.kernels.token_log_probabilities import Vocabulary, at_targets

NO_TARGET = -100
soft_cap_parser = parsers.optional(parsers.positive)


@backend.never_compile
def token_log_probabilities(
    states: Any, kernel: Any, targets: Any, *, bias: Any = None, soft_cap: float | None = None
) -> Tensor:
    """`log_softmax(states @ kernel.T + bias)` at each target. It never holds all the logits.

    The products take their factors in the dtype of `states`, and add up in float32.

    Args:
        states: `(..., width)`.
        kernel: `(vocabulary, width)`, as an embedding's is.
        targets: Token ids, `(...)`. They are not shifted. One of -100 gives 0, and no gradient.
        bias: None or `(vocabulary,)`.
        soft_cap: Turns the logits into `soft_cap * tanh(logits / soft_cap)`, as in Gemma 2.

    Returns:
        A tensor in the shape of `targets`, in float32 under mixed precision too.

    Examples:
        >>> logs = kerasx.token_log_probabilities(np.ones((2, 3)), np.ones((4, 3)), [1, -100])
        >>> keras.ops.convert_to_numpy(keras.ops.exp(logs)).round(2).tolist()
        [0.25, 1.0]
    """
    checks = Checks("token_log_probabilities")
    soft_cap = parsers.parse(checks.owner, "soft_cap", soft_cap, soft_cap_parser)
    states, kernel = to_tensor(states, "states", checks), to_tensor(kernel, "kernel", checks)
    bias = None if bias is None else to_tensor(bias, "bias", checks)
    for role, x in {"states": states, "kernel": kernel, "bias": bias}.items():
        if x is not None and not is_float(x):
            raise TypeError(
                f"{checks.owner}: {role} must hold floats; got {dtype_of(x)}. The order of the "
                "arguments is states, kernel, targets, and a quantized kernel needs its scale."
            )
    is_matrix = len(kernel.shape) == 2 and all(map(fixed_size, kernel.shape))
    if not (is_matrix and sizes_agree(states.shape[-1:], kernel.shape[1:])):
        raise checks.error(
            f"states has shape {shape_text(states)} and kernel {shape_text(kernel)}, but they must "
            "be (..., width) and (vocabulary, width). Transpose the kernel of a Dense layer."
        )
    if bias is not None and not sizes_agree(bias.shape, kernel.shape[:1]):
        raise checks.error(
            f"bias has shape {shape_text(bias)}, but needs one value for each of the "
            f"{kernel.shape[0]} words."
        )
    logs, _ = scored_targets(states, Vocabulary(kernel, bias, soft_cap), targets, None, checks)
    return checks.mark(checks.enforce(logs))


def scored_targets(
    states: Tensor, vocabulary: Vocabulary, targets: Any, real: Tensor | None, checks: Checks
) -> tuple[Tensor, Tensor]:
    """The log-probabilities, and where they count. The caller has yet to enforce the checks."""
    words, width = vocabulary.kernel.shape
    targets = _read_targets(targets, states, checks)
    counts = both(ops.not_equal(targets, NO_TARGET), real)
    targets = keep(targets, counts)
    ids = cast(ops.clip(keep(targets, ops.equal(targets, targets)), 0, words - 1), "int32")
    if checks.enabled:
        is_wrong = ops.not_equal(cast(ids, dtype_of(targets)), targets)
        wrong = ops.bounds(cast(keep(targets, is_wrong), "float32"))
        checks.require(
            ~ops.any(is_wrong),
            f"targets holds {{}}, but the ids of this vocabulary run from 0 to {words - 1}. Mark "
            f"tokens without a target with {NO_TARGET}.",
            ops.where(wrong.low < 0, wrong.low, wrong.high),
        )
    rows = ops.reshape(keep(states, ops.expand_dims(counts, -1)), (-1, width))
    logs = at_targets(rows, vocabulary, ops.reshape(ids, (-1,)))
    return keep(ops.reshape(logs, ops.shape(ids)), counts), counts


def _read_targets(targets: Any, states: Tensor, checks: Checks) -> Tensor:
    targets = to_tensor(targets, "targets", checks)
    dtype = dtype_of(targets)
    if dtype in ("bool", "float16", "bfloat16"):
        raise checks.error(f"targets has dtype {dtype}, which cannot hold ids. Keep them integers.")
    if not sizes_agree(targets.shape, states.shape[:-1]):
        raise checks.error(
            f"targets has shape {shape_text(targets)}, but must have one id for each state, "
            f"{tuple(states.shape[:-1])}. To predict the next token, cut the inputs too: "
            "ids[:, :-1] goes with the targets ids[:, 1:]."
        )
    targets = targets if is_float(targets) or dtype == "int64" else cast(targets, "int32")
    message = "targets must have one id for each state."
    return with_same_sizes(checks, targets, states, len(targets.shape), message)
