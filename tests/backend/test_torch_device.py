"""What would fail or stall on a GPU, found without one: waits, copies and tensors left behind."""

import contextlib
import functools
from unittest import mock

import keras
import numpy as np
import pytest
import torch
from examples_by_class import EXAMPLES, LAYER_EXAMPLES, LOGITS, NEED_HOST, weights_shape
from support import BACKEND, close
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

import kerasx
from kerasx.backend import ops, private, switch
from kerasx.kernels import triton_guard
from kerasx.testing.common import tensor

pytestmark = pytest.mark.skipif(BACKEND != "torch", reason="the others run through XLA")
LOSSES = [name for name in EXAMPLES if issubclass(getattr(kerasx, name), keras.losses.Loss)]
ONE_PER_BASE = {
    *(
        "DiceCrossentropyLoss",
        "FocalLoss",
        "WeightedSumLoss",
        "SSIMLoss",
        "SpotLoss",
        "PinballLoss",
    ),
    *("F1Score", "AUROC", "PSNR", "EntityF1Score"),
}
# These copy the batch to NumPy, as the manual says.
ON_HOST = {*NEED_HOST, "HausdorffDistance", "AverageSurfaceDistance", "SurfaceDice"}
# These do so outside of training, so they are watched in a training step.
SCORED_ON_HOST = {"AUROC", "AveragePrecision", "FrechetDistance"} | {
    name for name in EXAMPLES if issubclass(getattr(kerasx, name), kerasx.extend.RowsMetric)
}
# The result's size or value must reach the host; `lift_fresh` is a copy of a list or an array.
STALLS = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "bincount",
    "_unique2",
    "equal",
    "lift_fresh",
}


def one_per_base_first(names):
    """The others take seconds each, in Triton's interpreter or in torch.compile."""
    later = pytest.mark.full_matrix("torch")
    return [pytest.param(x, marks=[] if x in ONE_PER_BASE else later) for x in sorted(names)]


class Watch(TorchDispatchMode):
    """Records what makes the host wait for a GPU, and the operations that touch a CPU tensor."""

    def __init__(self):
        super().__init__()
        self.waits, self.on_cpu = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, result = function.overloadpacket.__name__, function(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves((args, kwargs, result)) if torch.is_tensor(x)]
        if name in STALLS or (
            name.startswith("index")
            and any(x.dtype == torch.bool for x in tree_leaves(args[1:2]) if torch.is_tensor(x))
        ):
            self.waits.append(name)
        # A GPU takes a CPU scalar as a plain number.
        if any(x.is_cpu and x.ndim for x in tensors):
            self.on_cpu.append(name)
        return result


@contextlib.contextmanager
def watched():
    watch = Watch()

    def recorded(name, method):
        def call(*arguments, **options):
            watch.waits.append(name)
            with _disable_current_modes():
                return method(*arguments, **options)

        return call

    def unwatched(method):
        def call(*arguments, **options):
            before = len(watch.waits)
            with _disable_current_modes():
                method(*arguments, **options)
            del watch.waits[before:]

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in "tolist", "numpy":
            patch.setattr(torch.Tensor, name, recorded(name, getattr(torch.Tensor, name)))
        # Triton's interpreter stands for the GPU here.
        executor = pytest.importorskip("triton.runtime.interpreter").GridExecutor
        patch.setattr(executor, "__call__", unwatched(executor.__call__))
        with watch:
            yield watch


def made(name, **changes):
    options = EXAMPLES[name][0]
    if name == "WeightedSumLoss":
        return kerasx.DiceLoss(**changes) + 0.5 * kerasx.FocalLoss(**changes)
    if "loss" in options:
        return getattr(kerasx, name)(type(options["loss"])(**changes))
    return getattr(kerasx, name)(**options, **changes)


def step_of(name, *, weighted=True, **changes):
    """A loss with its gradient, or a metric's update and result."""
    subject = made(name, **changes)
    # Copies, which NumPy does not share.
    y_true, y_pred = (tensor(x).clone() for x in EXAMPLES[name][1])
    weights = tensor(np.ones(weights_shape(name))).clone() if weighted else None
    if name in LOSSES:
        return lambda: torch.autograd.grad(
            subject(y_true, y_pred.requires_grad_(), weights), y_pred
        )
    if name in SCORED_ON_HOST:
        return functools.partial(in_training, subject, y_true, y_pred, weights)
    return lambda: subject(y_true, y_pred, weights)


def in_training(metric, *batch):
    with mock.patch.object(private, "running_step", return_value="train"):
        metric(*batch)


@pytest.fixture(params=["triton", "no triton"])
def gpu_path(request, monkeypatch):
    if request.param == "no triton":
        monkeypatch.setattr(triton_guard, "_is_installed", lambda: False)
    with switch.forced("gpu"):
        yield


@pytest.mark.usefixtures("gpu_path")
@pytest.mark.parametrize("name", one_per_base_first(set(EXAMPLES) - ON_HOST))
@pytest.mark.slow
def test_a_call_waits_once_for_its_checks_and_never_without_them(name):
    for check_values, weighted in (True, True), (False, True), (False, False):
        step = step_of(name, weighted=weighted, check_values=check_values)
        step()  # The first call copies its constants.
        with watched() as watch:
            step()
        assert watch.waits == ["tolist"] * check_values


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_tensor_of_a_loss_or_metric_is_on_the_device_of_its_input(name, monkeypatch):
    empty_like = torch.empty_like

    def keeping_the_gradient(x, **options):
        return (
            x.to(options["dtype"] or x.dtype) if "device" in options else empty_like(x, **options)
        )

    # Keras converts a meta tensor by making a new one.
    monkeypatch.setattr(torch, "empty_like", keeping_the_gradient)
    # It also pools a meta tensor on the CPU. The pooling that kerasx uses keeps the shape.
    monkeypatch.setattr(ops, "max_pool", lambda x, *_: x)
    with keras.device("meta"), switch.forced("gpu"):
        step = step_of(name)
        step()
        with watched() as watch:
            step()
    assert watch.on_cpu == []


@pytest.mark.parametrize(
    "name", sorted(set(LAYER_EXAMPLES) - {"FakeQuantization", "FakeQuantizedWeights"})
)
def test_a_layer_neither_waits_nor_copies(name):
    options, inputs, _ = LAYER_EXAMPLES[name]
    layer, inputs = getattr(kerasx, name)(**options), [tensor(x) for x in inputs]
    with switch.forced("gpu"):
        layer(*inputs)
        with watched() as watch:
            layer(*inputs)
    # Only this layer has values to check.
    assert watch.waits == ["tolist"] * (name == "LogNormalization")


def test_the_watch_sees_each_kind_of_fault():
    x = torch.ones(3)
    with watched() as watch:
        bool(x.sum()), x.tolist(), x[x > 0], torch.tensor([1.0, 2.0])
    assert watch.waits == ["_local_scalar_dense", "tolist", "index", "lift_fresh"]
    with watched() as watch:
        torch.ones(3, device="meta") + 1, torch.arange(3)
    assert watch.on_cpu == ["arange"]
    with pytest.raises(AssertionError, match="reads a tensor as a NumPy array"):
        eval("x + np.ones(3)", {"__name__": "kerasx.example", "x": x, "np": np})


@pytest.mark.slow
# NumPy makes the tables of that one.
@pytest.mark.parametrize("name", one_per_base_first(set(LOSSES) - {"AreaErrorLoss"}))
def test_a_loss_without_checks_is_one_compiled_graph(name):
    loss, (y_true, y_pred) = made(name, check_values=False), map(tensor, EXAMPLES[name][1])
    y_pred.requires_grad_()
    expected = loss(y_true, y_pred)
    with switch.forced("gpu"):
        value = torch.compile(lambda *batch: loss(*batch), fullgraph=True)(y_true, y_pred)
    close(value, expected.item())
    gradient, expected_gradient = (torch.autograd.grad(x, y_pred)[0] for x in (value, expected))
    close(gradient, expected_gradient.cpu().numpy(), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["cpu", "gpu"])
@pytest.mark.parametrize("name", ["DiceCrossentropyLoss", "SSIMLoss", "SelfAttention"])
def test_a_backward_pass_stays_outside_the_graph_with_its_forward_pass(name, path):
    if name in LAYER_EXAMPLES:
        x = tensor(LAYER_EXAMPLES[name][1][0])
        forward = kerasx.SelfAttention(2, 4)
    else:
        y_true, x = map(tensor, EXAMPLES[name][1])
        forward = functools.partial(made(name), y_true)
    graphs = []

    def record(graph, _):
        graphs.append(graph)
        return graph

    with switch.forced(path), torch.compiler.set_stance("default"):
        value = forward(x.requires_grad_()).sum()
        # A derivative of higher order also runs the formula behind each kernel.
        for create_graph in False, True:
            options = {"retain_graph": True, "create_graph": create_graph}
            backward = functools.partial(torch.autograd.grad, value, x, **options)
            torch.compile(lambda run: run(), backend=record)(backward)
    assert not graphs


@pytest.mark.skipif(not torch.cuda.is_available(), reason="a CUDA graph needs a GPU")
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_without_checks_replays_in_a_cuda_graph(name):
    loss, (y_true, y_pred) = made(name, check_values=False), map(tensor, EXAMPLES[name][1])
    first, second = y_pred.requires_grad_(), y_pred.detach().flip(0).requires_grad_()
    graphed = torch.cuda.make_graphed_callables(lambda x: loss(y_true, x), (first,))
    value, expected = graphed(second), loss(y_true, second)
    close(value, expected.item())
    gradient, expected_gradient = (torch.autograd.grad(x, second)[0] for x in (value, expected))
    close(gradient, expected_gradient.cpu().numpy())


@pytest.mark.parametrize("path", ["cpu", "gpu"])
def test_constants_and_labels_from_inference_mode_serve_training(path):
    loss = kerasx.DiceLoss(from_logits=True, class_weights=[1, 2, 3.125])
    y_true, y_pred = map(tensor, LOGITS)
    with switch.forced(path):
        with torch.inference_mode():
            loss(y_true, y_pred)
            taught = y_true.clone()
        y_pred.requires_grad_()
        plain, other = (torch.autograd.grad(loss(y, y_pred), y_pred)[0] for y in (y_true, taught))
    assert plain.any()
    close(other, plain.cpu().numpy())
