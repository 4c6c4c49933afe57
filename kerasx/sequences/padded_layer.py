"""The base of layers that must find the padding in a batch of sequences."""

from typing import Any, ClassVar

import keras

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base import parsers
from kerasx.base.layer import Layer, check_values_option
from kerasx.base.options import option
from kerasx.base.tensors import cast, dtype_of, to_tensor
from kerasx.checks import Checks
from kerasx.sequences import pooling
from kerasx.sequences.lost_masks import refuse_lost_mask, refuse_misread_padding
from kerasx.sequences.padding import one_per_token, read_padding, sequence_width


class PaddedSequenceLayer(Layer):
    """A layer that is called as `layer(states, padding_mask=None, token_ids=None)`."""

    pad_token_id: int | None = option(
        None,
        doc="The id that pads `token_ids`, on the left, the right or both.",
        parser=parsers.optional(parsers.integer(-(2**31), 2**31 - 1)),
    )
    check_values: bool = check_values_option()

    _reviews_graph_calls: ClassVar[bool] = True
    _mixes_tokens: ClassVar[bool] = True
    _takes_choices: ClassVar[bool] = False
    _inputs_doc: ClassVar[str] = """
    Call arguments:
        states: `(batch, length, features)`.
        padding_mask: `(batch, length)`, True or 1 at real tokens. It comes first if given.
            False says that there is no padding.
        token_ids: `(batch, length)`. The real tokens run from the first to the last that is not
            `pad_token_id`. Without these or a `padding_mask`, the Keras mask decides.
        training: Whether any dropout applies, and a failed check spares the later layers.
    """

    @property
    def _wide_dtype(self) -> str:
        """The dtype of sums and logits, which is at least float32."""
        return parsers.compute_dtype(self.compute_dtype)

    @property
    def _output_dtype(self) -> str:
        return str(self.compute_dtype)

    @property
    def _reads_only_first(self) -> bool:
        return False

    def _review_graph_call(self, arguments: dict[str, Any]) -> dict[str, Any]:
        refuse_misread_padding(self._owner, arguments)
        # A backbone whose first token stands for the text, as BERT's does, pads at the end.
        refuse_lost_mask(
            self, self._needs_mask_on(arguments), heeds_names=not self._reads_only_first
        )
        return {}

    def _needs_mask_on(self, arguments: dict[str, Any]) -> dict[str, Any]:
        is_told = any(arguments.get(x) is not None for x in ("padding_mask", "token_ids"))
        return {} if is_told else {"states": arguments.get("states")}

    def compute_output_spec(
        self, states: Any, padding_mask: Any = None, token_ids: Any = None, **_: Any
    ) -> keras.KerasTensor:
        checks = Checks(self._owner)
        self._check_arguments(states, token_ids, checks)
        return keras.KerasTensor(self.compute_output_shape(states.shape), self._output_dtype)

    def _width(self, shape: Any) -> int:
        checks = Checks(self._owner)
        return sequence_width(shape, "states", checks, takes_choices=self._takes_choices)

    def _check_arguments(self, states: Any, token_ids: Any, checks: Checks) -> None:
        self._width(states.shape)
        if token_ids is not None and self.pad_token_id is None:
            raise checks.error(
                "token_ids came, but there is no pad_token_id to look for. Give the layer the "
                "tokenizer's pad_token_id, or pass padding_mask instead."
            )

    def _real_tokens(
        self, states: Tensor, padding_mask: Any, token_ids: Any, checks: Checks
    ) -> Tensor | None:
        """A boolean per token, or None if nothing says where the padding is."""
        self._check_arguments(states, token_ids, checks)
        axes = len(states.shape) - 1
        if padding_mask is not None:
            return read_padding(padding_mask, "padding_mask", states, checks, axes=axes)
        if token_ids is not None:
            return self._between_pads(to_tensor(token_ids, "token_ids", checks), states, checks)
        mask = backend.mask_of(states)
        real = read_padding(mask, "the Keras mask of states", states, checks, axes=axes)
        # While Keras infers the shapes of an enclosing layer, its inputs have lost their masks.
        if real is None and self.pad_token_id is not None and not private.in_symbolic_scope():
            raise checks.error(
                f"pad_token_id is {self.pad_token_id}, but no token_ids came in which to find it. "
                "Pass token_ids, or padding_mask, or states with a Keras mask."
            )
        return real

    def _between_pads(self, ids: Tensor, states: Tensor, checks: Checks) -> Tensor:
        if dtype_of(ids) in ("bool", "float16", "bfloat16"):
            raise checks.error(
                f"token_ids has dtype {dtype_of(ids)}, which cannot hold them. Keep them integers, "
                "and pass a mask as padding_mask."
            )
        ids = one_per_token(ids, "token_ids", states, checks, axes=len(states.shape) - 1)
        return pooling.first_to_last(ops.not_equal(cast(ids, "int32"), self.pad_token_id))
