"""The switch, and what happens when Triton is missing, broken or wrong."""

import warnings

import pytest
from kernel_support import first_choice
from label_cases import Case
from support import BACKEND, ROOT, close, run_python, value_and_gradient

import kerasx
from kerasx.backend import switch
from kerasx.kernels.softmax_sums import SumsRequest, softmax_sums

# The interpreter also computes masked lanes, and `pytest.warns` forgets whose warning that was.
INTERPRETER_NOISE = "ignore:invalid value encountered:RuntimeWarning"
ONLY_TORCH = pytest.mark.skipif(BACKEND != "torch", reason="Triton is for torch")
CASE = Case("ids", 3, (5,))


@pytest.mark.full_matrix("torch")
@pytest.mark.slow
def test_the_switch_is_read_from_the_environment():
    code = "from kerasx.backend import switch; print(switch.choice)"
    assert run_python(code, KERASX_KERNELS="Reference").strip() == "reference"


def test_an_unknown_choice_is_refused():
    with pytest.raises(ValueError, match="KERASX_KERNELS must be one of auto, reference, cpu, gpu"):
        switch.forced("cuda").__enter__()


@pytest.fixture
def triton_sums(monkeypatch):
    """The kernel's module, as if this process had not used it yet."""
    from kerasx.kernels import triton_guard
    from kerasx.kernels.softmax_sums import triton_sums

    monkeypatch.setattr(triton_guard, "failed", set())
    monkeypatch.setattr(softmax_sums.implementations["triton_sums"], "module", None)
    with switch.forced("gpu"):
        yield triton_sums


def loss_and_gradient():
    return value_and_gradient(kerasx.DiceLoss(from_logits=True), *CASE.arrays()[:2])


def assert_one_warning_and_the_right_result(words):
    with switch.forced("reference"):
        expected = loss_and_gradient()
    with pytest.warns(
        RuntimeWarning, match=f"kernel for softmax_sums cannot be used.*{words}"
    ) as caught:
        results = [loss_and_gradient() for _ in range(2)]
    assert sum("Triton" in str(x.message) for x in caught) == 1
    for value, gradient in results:
        close(value, expected[0])
        close(gradient, expected[1])
    assert first_choice(softmax_sums, CASE.batch(CASE.scores()), SumsRequest()) == "torch_ids"


class Broken:
    def __getitem__(self, grid):
        raise RuntimeError("no compiler")


@ONLY_TORCH
@pytest.mark.filterwarnings(INTERPRETER_NOISE)
def test_a_kernel_that_cannot_launch_is_dropped(triton_sums, monkeypatch):
    monkeypatch.setattr(triton_sums.triton_programs, "forward", Broken())
    assert_one_warning_and_the_right_result("no compiler")


@ONLY_TORCH
@pytest.mark.parametrize("step", ["forward", "backward"])
@pytest.mark.filterwarnings(INTERPRETER_NOISE)
def test_a_kernel_that_fails_after_its_trial_is_dropped(step, triton_sums, monkeypatch):
    loss_and_gradient()
    monkeypatch.setattr(triton_sums.triton_programs, step, Broken())
    assert_one_warning_and_the_right_result("no compiler")


@ONLY_TORCH
@pytest.mark.filterwarnings(INTERPRETER_NOISE)
def test_a_kernel_that_disagrees_is_dropped(triton_sums, monkeypatch):
    backward = triton_sums._Launches.backward
    monkeypatch.setattr(triton_sums._Launches, "backward", lambda *x: 1.1 * backward(*x))
    assert_one_warning_and_the_right_result("not close")


class Warns:
    """Triton's compiler wraps whatever is raised inside it in an error of its own."""

    def __init__(self, program):
        self.program = program

    def __getitem__(self, grid):
        try:
            warnings.warn("a default will change", FutureWarning, stacklevel=1)
        except Warning as error:
            raise RuntimeError("cannot compile") from error
        return self.program[grid]


@ONLY_TORCH
@pytest.mark.parametrize("step", ["forward", "backward"])
@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_warning_inside_triton_turns_no_kernel_off(step, triton_sums, monkeypatch):
    programs = triton_sums.triton_programs
    monkeypatch.setattr(programs, step, Warns(getattr(programs, step)))
    loss_and_gradient()
    assert first_choice(softmax_sums, CASE.batch(CASE.scores()), SumsRequest()) == "triton_sums"


@ONLY_TORCH
@pytest.mark.usefixtures("triton_sums")
def test_checkpointing_works_on_first_use_and_later():
    from torch.utils.checkpoint import checkpoint

    loss, labels = kerasx.WeightedCategoricalCrossentropy(from_logits=True), CASE.arrays()[0]
    with switch.forced("reference"):
        _, expected = value_and_gradient(loss, labels, CASE.arrays()[1])
    for _ in range(2):
        scores = CASE.scores().requires_grad_()
        checkpoint(lambda x: loss(labels, x * 1), scores, use_reentrant=False).backward()
        close(scores.grad, expected)
    assert first_choice(softmax_sums, CASE.batch(CASE.scores()), SumsRequest()) == "triton_sums"


WITHOUT_TRITON = """
import sys, warnings
sys.modules["triton"] = None
import kerasx
warnings.simplefilter("error", RuntimeWarning)
print(float(kerasx.dice_loss([1, 1, 0, 0], [1.0, 0.5, 0.5, 0.0], smooth=0)))
"""


@ONLY_TORCH
@pytest.mark.slow
def test_triton_is_never_required():
    assert run_python(WITHOUT_TRITON, KERASX_KERNELS="gpu").strip() == "0.25"


@ONLY_TORCH
@pytest.mark.slow
@pytest.mark.parametrize(
    "architecture", [pytest.param(80, marks=pytest.mark.full_matrix("torch")), 90]
)
def test_every_triton_program_compiles(architecture, tmp_path):
    script = ROOT / "tests/kernels/compile_for_gpu.py"
    code = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    variables = {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "KERAS_TORCH_DEVICE": "cpu",
    }
    printed = run_python(code, architecture, PYTHONPATH=f"{ROOT}:{ROOT / 'tests'}", **variables)
    names, registers, stack_bytes = zip(*map(str.split, printed.splitlines()), strict=True)
    assert set(names) == {
        *(f"softmax_sums.{x}" for x in ("whole_rows", "forward", "mean_slopes", "backward")),
        *("confusion._count", "ssim.forward", "ssim.backward"),
    }
    # A program that needs much of a stack has run out of registers, and would be slow.
    assert max(map(int, stack_bytes)) <= 64
    forward = [at for at, name in enumerate(names) if name == "softmax_sums.forward"]
    assert max(int(registers[at]) for at in forward) <= 128
    # The first two cases are an image and a volume.
    assert [stack_bytes[at] for at in forward[:2]] == ["0", "0"]
