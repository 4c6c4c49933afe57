"""How often Triton would compile, and how many programs it would start. Nothing is launched."""

import collections
import functools

import numpy as np
import pytest
import torch
from support import BACKEND

import kerasx
from kerasx.checks import Checks
from kerasx.inputs.labels import LabelOptions, read_batch
from kerasx.kernels.confusion import CountRequest
from kerasx.kernels.softmax_sums import Entropy, SumsRequest

pytestmark = pytest.mark.skipif(BACKEND != "torch", reason="Triton is for torch")

Launch = collections.namedtuple("Launch", "program key grid")


@functools.cache
def binder_of(program):
    """Triton's own function from the arguments to what its cache of compiled programs goes by."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import make_backend
    from triton.runtime.jit import JITFunction, create_function_from_signature

    if not isinstance(program, JITFunction):
        program = JITFunction(program.fn, **program.kwargs)
    backend = make_backend(GPUTarget("cuda", 90, 32))
    return create_function_from_signature(program.signature, program.params, backend)


@pytest.fixture
def launches(monkeypatch):
    from kerasx.kernels.confusion import triton_counts
    from kerasx.kernels.softmax_sums import triton_sums
    from kerasx.kernels.ssim import triton_windows

    found = []

    def record(program, grid, like, *arguments, **options):
        found.append(Launch(program, str((binder_of(program)(*arguments)[1], options)), grid))

    for module in triton_counts, triton_sums, triton_windows:
        monkeypatch.setattr(module, "launch", record)
    return found


def random_shapes(*bounds):
    """Half of the sizes are those that Triton tells apart: the lowest, and multiples of 16."""
    random = np.random.default_rng(0)

    def size(low, high):
        drawn = int(random.integers(low, high + 1))
        return int(random.choice([low, max(low, drawn // 16 * 16), drawn, drawn]))

    return [tuple(size(*each) for each in bounds) for _ in range(200)]


def compilations(launches):
    keys = collections.defaultdict(set)
    for launch in launches:
        keys[launch.program].add(launch.key)
    return [len(each) for each in keys.values()]


def sum_and_count(shape, classes, *, axis=-1, weighted=False, entropy=None):
    from kerasx.kernels.confusion import triton_counts
    from kerasx.kernels.softmax_sums import triton_sums

    scores = torch.empty((shape[0], classes, *shape[1:]) if axis == 1 else (*shape, classes))
    options = LabelOptions(from_logits=True, channel_axis=axis, ignore_class=-100)
    truth, weights = torch.empty(shape, dtype=torch.int64), torch.ones(shape) if weighted else None
    batch = read_batch(options, truth, scores.requires_grad_(), weights, Checks("test"))
    sums, _ = triton_sums.run(batch, SumsRequest(entropy is None, entropy or Entropy()))
    sums.entropy.sum().backward()
    triton_counts.run(batch, CountRequest(0.5))


@pytest.mark.parametrize(
    ("bounds", "classes", "options"),
    [
        pytest.param([(1, 32), (1, 200)], 9, {"weighted": True}, id="tagging"),
        pytest.param([(1, 8), (1, 600)], 1, {}, id="binary tagging"),
        pytest.param([(1, 4), (1, 48), (1, 48)], 21, {}, id="segmentation"),
        pytest.param([(1, 4), (1, 48), (1, 48)], 4, {"axis": 1}, id="channels first"),
        pytest.param([(1, 300)], 16, {"entropy": Entropy(gamma=2.0)}, id="classification"),
    ],
)
def test_new_shapes_of_labels_seldom_compile(bounds, classes, options, launches):
    for shape in random_shapes(*bounds):
        sum_and_count(shape, classes, **options)
    assert len(compilations(launches)) == 3
    assert max(compilations(launches)) <= 3


@pytest.mark.parametrize(("scales", "most"), [(1, 1), (3, 2)])
def test_new_shapes_of_images_do_not_compile(scales, most, launches):
    from kerasx.kernels.ssim import triton_windows

    metric = kerasx.SSIM()
    for shape in random_shapes((1, 2), (44, 150), (44, 150)):
        truth, prediction = torch.zeros((*shape, 3)), torch.zeros((*shape, 3), requires_grad=True)
        raw = metric._read_raw(truth, prediction, None, Checks("test"))
        values = triton_windows.run(raw, metric._request(2)._replace(scales=scales))[0].values
        sum(values).sum().backward()
    assert compilations(launches) == [most, most]


@pytest.mark.parametrize("shape", [(4096,), (1024, 4)], ids=str)
def test_short_rows_share_a_program(shape, launches):
    sum_and_count(shape, 10, entropy=Entropy())
    # A tile holds 64 rows of up to 16 classes.
    assert [launch.grid for launch in launches] == [(64, 1), (64, 1), (4, 1)]
