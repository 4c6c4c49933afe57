import gc
import os

os.environ.setdefault("KERAS_BACKEND", "torch")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if os.environ["KERAS_BACKEND"] == "jax":
    # Eager JAX compiles thousands of tiny kernels here. These flags halve that time, and change
    # only the last step, to machine code. Tests in a new process and benchmarks run without them.
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0 "
        "--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1",
    )
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")

import keras
import pytest
from hypothesis import HealthCheck, settings

# Seeded. Each new shape costs JAX a compilation, so examples are few unless asked for.
settings.register_profile(
    "kerasx",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "20")),
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.large_base_example],
)
settings.load_profile("kerasx")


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

    torch.compiler.reset()
    captures = not request.node.get_closest_marker("outside_torch_graph")
    stance = {"force_backend": "eager"} if captures else {"stance": "force_eager"}
    with torch.compiler.set_stance(**stance):
        yield


def pytest_collection_finish():
    """The frameworks' millions of objects would slow every garbage collection."""
    gc.freeze()
    gc.set_threshold(20_000)
