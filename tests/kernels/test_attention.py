import dataclasses
import functools

import numpy as np
import pytest
import torch
from kernel_support import agree, as_tensor, first_choice, in_float64, results_and_gradient, rounded
from support import BACKEND, array

from kerasx.backend import switch
from kerasx.base.tensors import cast, dtype_of
from kerasx.kernels.attention import Operands, attend, blocks
from kerasx.testing.common import tensor

pytestmark = pytest.mark.each_backend

# Padding on the left, on the right, and a row of nothing else.
REAL = np.array([[0, 0, 1, 1, 0, 1, 1], [1, 1, 1, 1, 0, 0, 0], [0] * 7], bool)
ONLY_TORCH = pytest.mark.skipif(BACKEND != "torch", reason="it is about torch's own attention")


@dataclasses.dataclass(frozen=True)
class Case:
    causal: bool = False
    padding: bool = False
    key_heads: int = 4
    value_width: int = 8
    queries: int = 7
    by_offset: bool = False
    allowed: bool = False
    start: int | None = None
    dtype: str = "float32"

    def inputs(self, dtype):
        """Queries, keys, values and a bias by offset are all cut from this, for one gradient."""
        return as_tensor(
            rounded(np.random.default_rng(0).normal(size=(4, 3, 4, 9, 8)), self.dtype), dtype
        )

    def operands(self, x):
        keys, values = (
            x[1, :, : self.key_heads, :7],
            x[2, :, : self.key_heads, :7, : self.value_width],
        )
        by_offset = x[3, 0, :, 0, :1]
        by_offset = by_offset * cast(tensor(np.linspace(-2, 1, self.queries + 6)), dtype_of(x))
        return Operands(
            x[0, :, :, : self.queries] / 2,
            keys,
            values,
            real_keys=tensor(REAL) if self.padding else None,
            allowed=tensor(np.random.default_rng(1).random((3, 1, self.queries, 7)) > 0.4)
            if self.allowed
            else None,
            by_offset=by_offset if self.by_offset else None,
            causal=self.causal,
            start=None if self.start is None else tensor(self.start),
        )

    def evaluate(self, dtype):
        (mixed,), _, gradient = results_and_gradient(
            lambda x: ([attend(self.operands(x))], None), self.inputs(dtype)
        )
        return array(mixed), array(gradient)


CASES = {
    "plain": Case(),
    "causal, grouped": Case(causal=True, key_heads=2, dtype="bfloat16"),
    "padding": Case(padding=True, key_heads=1, value_width=5, dtype="bfloat16"),
    "causal, padding": Case(causal=True, padding=True, key_heads=2),
    "causal, padding, more queries": Case(causal=True, padding=True, queries=9, dtype="float16"),
    "causal, fewer queries": Case(causal=True, queries=4, value_width=3),
    "after a cache": Case(causal=True, queries=4, start=3, padding=True),
    "bias": Case(by_offset=True, causal=True, key_heads=2),
    "bias and masks": Case(by_offset=True, padding=True, allowed=True, dtype="float16"),
}
TOLERANCE = {"float32": 1e-5, "float16": 2**-8, "bfloat16": 2**-5}  # a few steps of the dtype


@functools.cache
def expected_of(case):
    with in_float64():
        return case.evaluate("float64")


@pytest.mark.parametrize("path", ["cpu", "gpu"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_values_and_gradients_match_the_reference_in_float64(case, path, monkeypatch):
    for name, size in {"_BLOCK": 3, "_FEW_SCORES": 0, "_GPU_SCORES": 12 * 7 * 6}.items():
        monkeypatch.setattr(blocks, name, size)
    with switch.forced(path):
        operands = case.operands(case.inputs(case.dtype))
        if operands.is_structured:
            by_cudnn = (BACKEND, path) == ("jax", "gpu") and case.dtype != "float32"
            fastest = "torch_sdpa" if BACKEND == "torch" else "jax_cudnn" if by_cudnn else "blocks"
            assert first_choice(attend, operands) == fastest
        actual = case.evaluate(case.dtype)
    for ours, expected in zip(actual, expected_of(case), strict=True):
        agree(ours, expected, TOLERANCE[case.dtype])


@ONLY_TORCH
@pytest.mark.parametrize("padding", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_torch_gets_the_structure_and_no_matrix(causal, padding, monkeypatch):
    calls, sdpa = [], torch.nn.functional.scaled_dot_product_attention

    def spy(queries, keys, values, mask, dropout, is_causal, **options):
        calls.append((None if mask is None else tuple(mask.shape), dropout, is_causal))
        assert queries.shape[-1] == keys.shape[-1] == values.shape[-1]
        assert queries.shape[-1] % 8 == 0
        return sdpa(queries, keys, values, mask, dropout, is_causal, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    case = Case(causal, padding, key_heads=2, value_width=5)
    operands = case.operands(case.inputs("float32"))._replace(dropout=0.5)
    state = torch.get_rng_state()
    with switch.forced("gpu"):
        first, again, other = (
            array(attend(operands._replace(seed=tensor([1, n])))) for n in (0, 0, 1)
        )
    assert calls == [((3, 1, 1, 7) if padding and not causal else None, 0.5, causal)] * 3
    assert (first == again).all()
    assert (first != other).any()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("path", "rows"), [("cpu", 128), ("gpu", 1024)])
def test_a_gpu_gets_few_large_blocks(path, rows, monkeypatch):
    monkeypatch.setattr(blocks, "_attend_in_blocks", lambda _, size: size)
    with switch.forced(path):
        assert blocks.run(Operands(*[tensor(np.zeros((4, 8, 4096, 1)))] * 3)) == rows


@ONLY_TORCH
@pytest.mark.parametrize("path", ["cpu", "gpu"])
@pytest.mark.parametrize("name", ["causal, padding", "padding", "bias"])
def test_a_second_derivative_matches_the_reference(name, path):
    case = dataclasses.replace(CASES[name], dtype="float32")

    def curvature(dtype):
        x = case.inputs(dtype).requires_grad_()
        value = attend(case.operands(x)).square().sum()
        torch.autograd.grad(value, x, create_graph=True)[0].square().sum().backward()
        return array(x.grad)

    with in_float64():
        expected = curvature("float64")
    with switch.forced(path):
        agree(curvature("float32"), expected)


@ONLY_TORCH
def test_a_huge_bias_on_a_whole_row_does_not_inflate_the_gradient():
    case = Case()

    def gradient_of_values(path):
        x = case.inputs("float32").requires_grad_()
        with switch.forced(path):
            mixed = attend(case.operands(x)._replace(bias=tensor(np.full((1, 1, 7, 7), -1e9))))
        return array(torch.autograd.grad(mixed.sum(), x)[0][2])

    # Each query's probabilities sum to 1, however its logits are rounded.
    for path in "cpu", "gpu":
        agree(gradient_of_values(path).sum(2), np.full((3, 4, 8), 7.0))


@pytest.fixture
def small_blocks(monkeypatch):
    for name in "_FEW_SCORES", "_GPU_SCORES":
        monkeypatch.setattr(blocks, name, 0)
    monkeypatch.setattr(blocks, "_BLOCK", 3)


@ONLY_TORCH
@pytest.mark.parametrize("path", ["reference", "cpu", "gpu"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_autocast_only_rounds(case, path, small_blocks):
    with switch.forced(path), torch.autocast(tensor(0.0).device.type, torch.float16):
        actual = case.evaluate("float32")
    for ours, expected in zip(actual, expected_of(case), strict=True):
        agree(ours, expected, TOLERANCE["float16"])


@ONLY_TORCH
@pytest.mark.parametrize("path", ["reference", "cpu", "gpu"])
def test_autocast_takes_logits_and_biases_beyond_float16(path):
    x = tensor(np.eye(4)[None, None])
    with switch.forced(path), torch.autocast(x.device.type, torch.float16):
        agree(attend(Operands(x * 300, x * 300, x, bias=x * 0 - 1e5)), array(x))


@ONLY_TORCH
@pytest.mark.parametrize("path", ["cpu", "gpu"])
def test_blocks_drop_the_same_scores_for_the_gradient(path, small_blocks, monkeypatch):
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def with_another_kernel_for_training(queries, keys, values, mask, *others, **options):
        torch.rand(100 * mask.requires_grad, device=mask.device)
        return sdpa(queries, keys, values, mask, *others, **options)

    monkeypatch.setattr(
        torch.nn.functional, "scaled_dot_product_attention", with_another_kernel_for_training
    )
    case = Case(by_offset=True)
    operands = case.operands(case.inputs("float32").requires_grad_())
    # With these values, the result is the probabilities that were kept.
    values = tensor(np.tile(np.eye(7), (3, 4, 1, 1))).requires_grad_()
    with switch.forced(path):
        kept = attend(operands._replace(values=values, seed=tensor([1, 2]), dropout=0.5))
        (gradient,) = torch.autograd.grad(kept.sum(), values)
    assert 0.3 < (array(kept) == 0).mean() < 0.7
    agree(gradient[..., 0], array(kept).sum(2))


@ONLY_TORCH
@pytest.mark.parametrize("in_blocks", [False, True])
def test_a_bias_trains_alone(in_blocks, monkeypatch, request):
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def as_on_cuda(*inputs, **options):
        assert any(x.requires_grad for x in inputs[:3]) or not inputs[3].requires_grad
        return sdpa(*inputs, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", as_on_cuda)
    if in_blocks:
        request.getfixturevalue("small_blocks")

    def gradient(dtype):
        operands = CASES["bias"].operands(CASES["bias"].inputs(dtype))
        bias = operands.by_offset.requires_grad_()
        return torch.autograd.grad(attend(operands).square().sum(), bias)[0]

    with in_float64():
        expected = gradient("float64")
    with switch.forced("gpu"):
        agree(gradient("float32"), expected)


@ONLY_TORCH
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_segment_without_a_key_hides_no_whole_row_from_the_kernel(dtype, monkeypatch):
    highest, sdpa = [], torch.nn.functional.scaled_dot_product_attention

    def spy(*inputs, **options):
        highest.append(array(inputs[3]).max(-1))
        return sdpa(*inputs, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    x = Case().inputs(dtype).requires_grad_()
    ids = tensor(np.tile([0, 0, 0, 1, 1, 2, 2], (3, 1)))
    with switch.forced("gpu"):
        mixed = attend(Case().operands(x)._replace(query_segments=ids, key_segments=ids % 2))
    agree(np.array(highest), np.zeros((1, 3, 1, 7)))
    assert not mixed[:, :, 5:].any()
    assert torch.autograd.grad(mixed.sum(), x)[0].isfinite().all()
