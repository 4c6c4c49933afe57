import gc
import itertools
import os
import re
import sys
import traceback
from importlib import metadata, util

from packaging.version import Version

os.environ.setdefault("KERAS_BACKEND", "torch")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if os.environ["KERAS_BACKEND"] != "torch" and not os.environ.get("KERASX_TEST_GPU"):
    # XLA compiles thousands of tiny kernels here. These flags halve that time, and change only the
    # last step, to machine code. Most tests in a new process, and benchmarks, run without them.
    flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    if os.environ["KERAS_BACKEND"] == "jax":
        flags += " --xla_cpu_parallel_codegen_split_count=1"
        # XLA aborts on a flag that it does not know, and later versions have dropped this one.
        if Version(metadata.version("jaxlib")) < Version("0.11"):
            flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")

if os.environ["KERAS_BACKEND"] == "torch" and not os.environ.get("KERASX_TEST_GPU"):
    # Triton reads this when it is imported, which Keras does. It then runs kernels on a CPU.
    os.environ.setdefault("TRITON_INTERPRET", "1")

import keras
import pytest
from hypothesis import HealthCheck, settings

if util.find_spec("monai") and Version(metadata.version("torch")) >= Version("2.16"):
    import torch

    # MONAI 1.6 cannot be imported without this decorator, which only marks its networks.
    torch.jit.interface = lambda cls: cls

# Each new shape costs JAX a compilation, so examples are few unless asked for.
settings.register_profile(
    "kerasx",
    derandomize=not os.environ.get("RANDOM_SEEDS"),
    print_blob=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "20")),
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.large_base_example],
)
settings.load_profile("kerasx")

BACKEND = os.environ["KERAS_BACKEND"]
TURNS = ("torch", "jax", "tensorflow")


def pytest_addoption(parser):
    parser.addoption(
        "--share",
        action="store_true",
        help="Run only this backend's share of `make test`: see the markers in pyproject.toml.",
    )


def pytest_ignore_collect(collection_path, config):
    """Importing a file's references takes seconds and gigabytes."""
    if config.getoption("share") and BACKEND != "torch" and collection_path.match("test_*.py"):
        return not re.search(r"each_backend|in_turn", collection_path.read_text()) or None
    return None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("share"):
        return
    turns = itertools.cycle(TURNS)

    def is_in_share(item):
        if item.get_closest_marker("in_turn"):
            return next(turns) == BACKEND
        if any(BACKEND in (x.args or TURNS[1:]) for x in item.iter_markers("full_matrix")):
            return False
        return BACKEND == "torch" or item.get_closest_marker("each_backend") is not None

    items[:] = filter(is_in_share, items)


@pytest.fixture(autouse=True)
def _seed():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def _torch_compiles_without_a_c_compiler(request):
    """The graph capture is the real one. Only the code generation, of minutes, is left out."""
    if keras.config.backend() != "torch":
        yield
        return
    import torch

    if request.node.get_closest_marker("slow"):
        torch.compiler.reset()
    captures = not request.node.get_closest_marker("outside_torch_graph")
    stance = {"force_backend": "eager"} if captures else {"stance": "force_eager"}
    with torch.compiler.set_stance(**stance):
        yield


@pytest.fixture(autouse=True, scope="session")
def _torch_tensors_are_not_arrays():
    """`tensor + array` works on a CPU and raises on a GPU. In kerasx's code it raises here too."""
    if keras.config.backend() != "torch":
        yield
        return
    import torch

    convert = torch.Tensor.__array__

    def refuse(tensor, *arguments, **options):
        frames = (
            frame.f_globals.get("__name__", "")
            for frame, _ in traceback.walk_stack(sys._getframe(1))
        )
        caller = next(name for name in frames if not name.startswith(("numpy", "scipy")))
        if caller.startswith("kerasx"):
            raise AssertionError(f"{caller} reads a tensor as a NumPy array, which fails on a GPU.")
        return convert(tensor, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "__array__", refuse)
        yield


@pytest.fixture(autouse=True, scope="session")
def _no_autotuning_of_datasets():
    """Freeing an iterator that has not ended would wait up to a minute for the tuning thread."""
    if BACKEND != "tensorflow":
        yield
        return
    import tensorflow as tf

    options, prefetch = tf.data.Options(), tf.data.Dataset.prefetch
    options.autotune.enabled = False
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            tf.data.Dataset, "prefetch", lambda *x, **y: prefetch(*x, **y).with_options(options)
        )
        yield


def pytest_sessionstart():
    # Keras puts its tensors on a GPU if it sees one.
    device = str(getattr(keras.ops.zeros(1), "device", "")).lower()
    if os.environ.get("KERASX_TEST_GPU") and not any(x in device for x in ("cuda", "gpu")):
        pytest.exit("This backend sees no GPU. `make test-gpu REHEARSE=1` needs none.", 1)


def pytest_collection_finish():
    """The frameworks' millions of objects would slow every garbage collection."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="module")
def _frozen_after_each_file():
    """So would the compiled code that earlier tests leave in caches, and Keras collects often."""
    yield
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    """Triton reports frozen objects as leaks when the process ends."""
    gc.unfreeze()
