"""Has XLA compile a JAX function for an H100 that is not there, and counts what it launches."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

# NVIDIA's published figures for the H100 SXM, under the names of XLA's `GpuDeviceInfoProto`.
_DEVICE = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
_TARGET = (
    f"gpu_device_info {{ {' '.join(f'{key}: {x}' for key, x in _DEVICE.items())} }} "
    'platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } '
    'device_description_str: "NVIDIA H100 80GB HBM3"'
)
_INSTRUCTION = re.compile(r"(?m)^\s*(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(?:,|$)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+?(\d+))\[([\d,]*)\]")
_NO_LAUNCH = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


class Kernel(NamedTuple):
    name: str
    results: str
    traffic: int  # the bytes of its operands and results. A slice counts as its whole operand


class Program(NamedTuple):
    kernels: list[Kernel]
    scratch: int  # bytes
    waits: int  # loops and conditionals, inside which nothing is counted

    @property
    def traffic(self) -> int:
        return sum(kernel.traffic for kernel in self.kernels)


def _bytes(arrays: str) -> int:
    found = _ARRAY.findall(arrays)
    return sum(
        int(bits or 8) * math.prod(map(int, re.findall(r"\d+", sizes))) // 8
        for bits, sizes in found
    )


def compile_for_h100(function: Callable[..., Any], *arguments: Any) -> Any:
    """`arguments` need only shapes and dtypes."""
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=_TARGET, topology="1x1x1"
    )
    sharding = jax.sharding.SingleDeviceSharding(topology.devices[0])
    specs = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments
    )
    # Autotuning would time its candidates on the card.
    return jax.jit(function).lower(*specs).compile({"xla_gpu_autotune_level": 0})


def count(compiled: Any) -> Program:
    sizes: dict[str, int] = {}
    kernels, waits = [], 0
    entry = compiled.as_text().partition("\nENTRY")[2]
    for name, results, operation, operands in _INSTRUCTION.findall(entry):
        sizes[name] = _bytes(results)
        if operation in ("while", "conditional"):
            waits += 1
        elif operation not in _NO_LAUNCH:
            read = sum(sizes.get(x, 0) for x in set(re.findall(r"%([\w.-]+)", operands)))
            kernels.append(Kernel(name, re.sub(r"\{[^}]*\}", "", results), sizes[name] + read))
    return Program(kernels, compiled.memory_analysis().temp_size_in_bytes, waits)
