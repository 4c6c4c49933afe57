"""The head that gives an embedding's cosine with a learned centre of each class."""

import functools
from typing import Any

import keras

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.layer import Layer, check_values_option
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep, with_trailing_axes
from kerasx.checks import Checks
from kerasx.embeddings.cosine_pairings import refuse_other_losses
from kerasx.embeddings.margins import ArcFaceLoss
from kerasx.embeddings.pairs import unit_length


@register
class CosineHead(Layer):
    """The cosine of each embedding with each class's centre, for `ArcFaceLoss` or `CosFaceLoss`.

    It takes no labels, since the loss applies the margin. An embedding of zeros has cosines of 0.
    The centres are the rows of the `Embedding` layer `head.centers`, class after class.

    Count metrics take the cosines as they are, and `AUROC` needs `score_range=(-1, 1)`.
    `model.quantize("int8")` quantizes the centres.

    Call arguments:
        embeddings: `(batch, ..., width)`. They are normalised here.
        mask: Their Keras mask, which the output keeps.

    Returns:
        `(batch, ..., num_classes)`, in float32 under mixed precision too.

    Examples:
        >>> head = kerasx.CosineHead(2)
        >>> head.build((None, 2))
        >>> head.set_weights([np.array([[2.0, 0.0], [0.0, 1.0]])])
        >>> keras.ops.convert_to_numpy(head(np.array([[-4.0, 0.0]]))).tolist()
        [[-1.0, 0.0]]

    References:
        Deng et al., "Sub-center ArcFace", 2020.
    """

    num_classes: int = option(
        doc="The number of classes.", parser=parsers.integer(2), kw_only=False
    )
    sub_centers: int = option(
        1,
        doc="The centres of each class, of which the nearest counts. Further ones take up samples "
        "with wrong labels.",
        parser=parsers.integer(1),
        kw_only=False,
    )
    check_values: bool = check_values_option(
        doc="False lets `compile()` pair the cosines with a loss of logits or probabilities."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = True

    @property
    def compute_dtype(self) -> str:
        # In bfloat16, a cosine times a scale of 64 would be off by up to 0.125.
        return parsers.compute_dtype(self.dtype_policy.compute_dtype)

    def build(self, embeddings_shape: Any) -> None:
        if len(embeddings_shape) < 2 or not embeddings_shape[-1]:
            raise Checks(self._owner).error(
                "embeddings must be (batch, ..., width), with a known width; got shape "
                f"{tuple(embeddings_shape)}."
            )
        if self.built:
            return
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: embeddings_shape[-1]})
        # Keras quantizes an Embedding row by row, and its rows can still be normalised afterwards.
        self.centers = keras.layers.Embedding(
            self.num_classes * self.sub_centers,
            embeddings_shape[-1],
            "random_normal",
            name="centers",
            dtype=self.compute_dtype,
            trainable=self.trainable,
        )
        self.centers.build()

    def compute_output_shape(self, embeddings_shape: Any) -> tuple[Any, ...]:
        return *embeddings_shape[:-1], self.num_classes

    def call(self, embeddings: Tensor, mask: Any = None) -> Tensor:
        refuse_other_losses(self, Checks(self._owner, self.check_values))
        x = cast(ops.convert_to_tensor(embeddings), self.compute_dtype)
        x = unit_length(x if mask is None else keep(x, with_trailing_axes(mask, len(x.shape))))
        centers, step = unit_length(self._center_rows()), self.sub_centers
        groups = [centers] if step == 1 else [centers[at::step] for at in range(step)]
        cosines = [ops.exact_matmul(x, ops.transpose(group)) for group in groups]
        return functools.reduce(ops.maximum, cosines)

    def _center_rows(self) -> Tensor:
        if self.centers.quantization_mode:
            rows = self.centers(ops.arange(self.centers.input_dim, dtype="int32"))
        else:
            rows = ops.convert_to_tensor(self.centers.embeddings)
        return cast(rows, self.compute_dtype)

    def default_loss(self, **options: Any) -> keras.losses.Loss:
        """An `ArcFaceLoss` for this head's cosines.

        Args:
            **options: Passed to the loss, such as `margin`, `scale` or `ignore_class`.
        """
        return ArcFaceLoss(**{"channel_axis": -1, **options})
