"""The sums in Triton: what the host does to launch the programs in `triton_programs`."""

import dataclasses
from typing import Any

import torch
import triton

from kerasx.backend import Tensor, backend
from kerasx.backend.torch import recomputed_gradients
from kerasx.base.arithmetic import constant
from kerasx.inputs.batch import Batch, Extremes
from kerasx.inputs.weights import GivenWeights
from kerasx.kernels import triton_labels
from kerasx.kernels.softmax_sums import reference, triton_programs
from kerasx.kernels.softmax_sums.contract import Entropy, Sums, SumsRequest
from kerasx.kernels.softmax_sums.triton_programs import ROW_STATISTICS, Wanted
from kerasx.kernels.triton_guard import attempt, launch
from kerasx.kernels.triton_sizes import Layout, hidden, layout_of


def supports(batch: Batch, request: SumsRequest) -> bool:
    learns_truth = batch.truth.requires_grad and torch.is_grad_enabled()
    # Whether any entry of a position is valid is found only within a tile.
    spans_tiles = _has_void_entries(batch) and batch.classes > triton_labels.TILE
    return triton_labels.takes(batch) and not (learns_truth or (spans_tiles and _is_focal(request)))


def _has_void_entries(batch: Batch) -> bool:
    return batch.yes_no and bool(batch.ignored) and batch.classes > 1


def _is_focal(request: SumsRequest) -> bool:
    return request.entropy is not None and request.entropy.gamma is not None


def run(batch: Batch, request: SumsRequest) -> tuple[Sums, Extremes]:
    *sums, partial_extremes = _SoftmaxSums.apply(batch.prediction, batch, request)
    return Sums(*sums), triton_labels.extremes_of(partial_extremes, batch, decides=False)


def trial(run: Any, device: torch.device) -> list[Tensor]:
    batch = triton_labels.trial_batch(device)
    sums, extremes = run(batch, SumsRequest(True, Entropy(0.1, (1.0, 2.0, 3.0, 4.0, 5.0))))
    value = (sums.overlap / sums.predicted).sum() + sums.entropy.mean()
    gradient = torch.autograd.grad(value, batch.prediction)[0]
    return [*sums, gradient, extremes.prediction.finite, extremes.true_ids.rounded.high.float()]


class _Launches:
    """The arguments that the forward and the backward pass share."""

    def __init__(
        self, batch: Batch, request: SumsRequest, statistics: Tensor | None = None
    ) -> None:
        self.source, self.form = triton_labels.source_of(batch)
        self.scores, entropy = self.source[0], request.entropy
        self.samples, self.positions, classes = self.scores.shape
        self.chunks = triton.cdiv(classes, self.form.columns)
        has_class_weights = entropy is not None and entropy.class_weights is not None
        is_focal, has_void_entries = _is_focal(request), _has_void_entries(batch)
        self.wanted = Wanted(
            overlap=request.overlap,
            entropy=entropy is not None,
            smoothing=float(entropy.smoothing) if entropy else 0.0,
            is_focal=is_focal,
            gamma=float(entropy.gamma or 0) if entropy else 0.0,
            has_class_weights=has_class_weights,
            by_entry=has_void_entries and not is_focal,
            by_position=has_void_entries and is_focal,
            is_wide=self.chunks > 1 and not batch.yes_no,
        )
        self.class_weights = self.statistics = self.scores  # unread, unless replaced below
        if entropy is not None and entropy.class_weights is not None:
            table = entropy.class_weights + (entropy.no_weights or ())
            self.class_weights = constant(table, self.scores, "float32")
        self.groups, self.tiles = triton_labels.tiling(self.scores, self.form)
        if self.wanted.is_wide:
            self._read_whole_rows(statistics)

    def _empty(self, *shape: int) -> Tensor:
        return self.scores.new_empty(shape, dtype=torch.float32)

    def _launch(self, program: Any, grid: tuple[int, ...], *arguments: Any, **options: int) -> None:
        shared = self.source, self.class_weights, self.statistics
        launch(program, grid, self.scores, *shared, *arguments, self.form, self.wanted, **options)

    def _read_whole_rows(self, known: Tensor | None) -> None:
        """Rows that are wider than a tile get a pass of their own, for the softmax's divisor."""
        self.statistics = known
        if known is None:
            self.statistics = self._empty(self.samples, self.positions, ROW_STATISTICS.value)
            self._launch(triton_programs.whole_rows, (self.groups * self.tiles,), self.tiles)
        if self.form.finds_void_rows:
            # From here on the void rows are a mask, or each tile would search its whole rows.
            valid = self.statistics[..., -1:]
            self.source = (*self.source[:4], valid, hidden(*valid.stride()), *self.source[6:])
            self.form = dataclasses.replace(
                self.form, finds_void_rows=False, has_mask=True, mask=Layout()
            )

    def forward(self) -> tuple[Tensor | None, ...]:
        form, wanted = self.form, self.wanted
        blocks, steps = (self.tiles, 1) if form.is_short else triton_labels.split(self.tiles, form)
        parts = self.positions if form.is_short else blocks
        kinds = 3 * wanted.overlap + 2 * wanted.by_entry
        by_class = self._empty(self.samples, parts, kinds, form.classes) if kinds else self.scores
        totals = self._empty(self.samples, parts * self.chunks, 4)
        grid = self.groups * blocks, self.chunks
        extremes = triton_labels.empty_extremes(grid[0] * grid[1], self.scores)
        arguments = by_class, totals, extremes, blocks, steps
        options = {"num_warps": triton_labels.SUMMING_WARPS}
        has_valid = form.has_mask or bool(form.ignored)
        if has_valid or form.has_weights or wanted.has_class_weights:
            # So two programs fit on a multiprocessor. A lighter one would only grow to this limit.
            options["maxnreg"] = 128
        self._launch(triton_programs.forward, grid, *arguments, **options)

        by_class = list(by_class.sum(1).unbind(1)) if kinds else []
        entropy, entropy_weight, *of_positions = totals.sum(1).unbind(1)
        weight, valid = None, None
        if has_valid or form.weighs_sums:
            weight, valid = by_class[-2:] if wanted.by_entry else (x[:, None] for x in of_positions)
        return (
            *(by_class[:3] if wanted.overlap else (None,) * 3),
            entropy if wanted.entropy else None,
            entropy_weight if wanted.has_class_weights and not wanted.is_focal else None,
            weight,
            valid if has_valid else None,
            extremes,
        )

    def backward(self, shape: Any, *upstream: Tensor | None) -> Tensor:
        """`upstream` holds the gradients of the overlap, predicted and entropy sums, or None."""
        sizes = [(self.samples, self.form.classes)] * 2 + [(self.samples,)]
        is_used = [self.wanted.overlap] * 2 + [self.wanted.entropy]
        slopes = tuple(
            self.scores if not used else self._empty(*size).zero_() if x is None else x.contiguous()
            for x, size, used in zip(upstream, sizes, is_used, strict=True)
        )
        grid, means = (self.groups * self.tiles, self.chunks), self.scores
        has_means = self.wanted.overlap or self.wanted.is_focal
        if self.wanted.is_wide and has_means and self.form.from_logits:
            means = self._empty(self.samples, self.positions, self.chunks)
            self._launch(triton_programs.mean_slopes, grid, slopes, means, self.tiles)
            means = means.sum(2)
        gradient = torch.empty_like(self.scores)
        layout = layout_of(gradient, self.form.scores.aligned_axes)
        arguments = slopes, means, gradient, hidden(*gradient.stride()), self.tiles, layout
        self._launch(triton_programs.backward, grid, *arguments)
        return gradient.view(shape)


class _SoftmaxSums(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, scores: Tensor, batch: Batch, request: SumsRequest) -> Any:
        launches = _Launches(batch, request)
        results = launches.forward()
        # Tensors go through `save_for_backward` alone, so that torch frees them after the backward
        # pass, and notices if one of them is overwritten before it.
        statistics = launches.statistics if launches.wanted.is_wide else None
        context.save_for_backward(scores, batch.truth, statistics, *batch.weights)
        context.batch = batch._replace(truth=None, prediction=None, weights=GivenWeights())
        context.request = request
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*(x for x in (results[2], *results[4:]) if x is not None))
        return results

    @staticmethod
    @backend.never_compile
    def backward(context: Any, *upstream: Tensor) -> Any:
        scores, truth, statistics, *weights = context.saved_tensors
        batch = context.batch._replace(
            truth=truth, prediction=scores, weights=GivenWeights(*weights)
        )
        of_overlap, of_predicted, _, of_entropy = upstream[:4]
        gradient = None
        if not torch.is_grad_enabled():
            slopes = of_overlap, of_predicted, of_entropy
            launches = _Launches(batch, context.request, statistics)
            gradient = attempt(__name__, lambda: launches.backward(scores.shape, *slopes))
        if gradient is None:

            def by_formula(x: Tensor) -> Any:
                return reference.run(batch._replace(prediction=x), context.request)[0][:4]

            (gradient,) = recomputed_gradients(by_formula, [scores], upstream[:4])
        return gradient, None, None
