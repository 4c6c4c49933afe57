"""Times kerasx and its peers in turns in one process, after checking that they agree."""

import ctypes
import dataclasses
import gc
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasx.backend import backend

BACKEND = keras.config.backend()
ON_GPU = any(
    name in str(getattr(keras.ops.zeros(1), "device", "")).lower() for name in ("cuda", "gpu")
)
Run = Callable[..., Any]


@dataclasses.dataclass
class Peer:
    name: str
    run: Run
    target: float | None = None  # the least ratio of its time to kerasx's
    comparable: Callable[[Any], Any] = lambda result: result
    tolerance: float | None = None  # the race's, unless this peer has another definition


@dataclasses.dataclass
class Race:
    work: str
    run: Run
    peers: list[Peer]
    tolerance: float | None = 1e-4  # None if the peer is a yardstick that computes something else
    comparable: Callable[[Any], Any] = lambda result: result
    backend: str = BACKEND
    least_calls: int = 7
    seconds: float = 3.0  # for more calls than that, up to 100
    floor_bytes: int | None = None  # what any implementation must read and write


def tensor(array: Any) -> Any:
    if keras.ops.is_tensor(array):
        return array
    return keras.ops.convert_to_tensor(np.ascontiguousarray(array), str(array.dtype))


def compiled(function: Callable[..., Any], *arguments: Any, xla: bool = False) -> Run:
    """As `fit()` runs it by default on a CPU: a graph, JAX's jit, or eager torch.

    The result takes any arguments that follow `arguments`.
    """
    if BACKEND == "tensorflow":
        import tensorflow as tf

        function = tf.function(function, jit_compile=xla)
    elif BACKEND == "jax":
        import jax

        jitted = jax.jit(function)
        return lambda *more: jax.block_until_ready(jitted(*arguments, *more))
    return lambda *more: finished(function(*arguments, *more))


def finished(result: Any) -> Any:
    """`result`, once a GPU that torch has given work has done it."""
    if BACKEND == "torch" and ON_GPU:
        import torch

        torch.cuda.synchronize()
    return result


def loss_step(loss: Callable[..., Any], y_true: Any, y_pred: Any, *, xla: bool = False) -> Run:
    """The value and the gradient."""

    def step(y_true: Any, y_pred: Any) -> Any:
        return backend.value_and_gradient(lambda x: loss(y_true, x), y_pred)

    return compiled(step, tensor(y_true), tensor(y_pred), xla=xla)


def metric_step(metric: keras.metrics.Metric, y_true: Any, y_pred: Any) -> Run:
    """One update. Returns nothing: read `metric.result()`."""
    y_true, y_pred = tensor(y_true), tensor(y_pred)
    metric.update_state(y_true, y_pred)
    if BACKEND != "jax":
        return compiled(lambda *batch: metric.update_state(*batch), y_true, y_pred)
    with keras.SymbolicScope():  # As when a model is built: it makes the variables for any rows.
        metric.update_state(y_true, y_pred)
    state = [variable.value for variable in metric.variables]
    import jax

    # As in Keras's trainer, the step may reuse the memory of the state.
    update, state = jax.jit(metric.stateless_update_state, donate_argnums=0), [x + 0 for x in state]

    def run() -> None:
        state[:] = jax.block_until_ready(update(state, y_true, y_pred))

    return run


def channels_first(array: Any) -> Any:
    return np.moveaxis(array, -1, 1)


def gradient_channels_last(result: Any) -> Any:
    return result[0], keras.ops.moveaxis(result[1], 1, -1)


def _require_agreement(race: Race, peer: Peer) -> None:
    ours = keras.tree.flatten(race.comparable(race.run()))
    theirs = keras.tree.flatten(peer.comparable(peer.run()))
    for mine, other in zip(ours, theirs, strict=True):
        mine, other = (keras.ops.convert_to_numpy(x).astype(float) for x in (mine, other))
        error = np.abs(mine - other).max() / np.abs(other).max()
        if not error <= (peer.tolerance or race.tolerance):
            raise SystemExit(f"{race.work}: kerasx and {peer.name} differ by {error:.1e}.")


def _status_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _tensorflow_pool_peak(*, reset: bool) -> float:
    """With oneDNN, TensorFlow keeps freed memory, so the resident size does not show its use."""
    if BACKEND != "tensorflow":
        return 0
    import tensorflow as tf

    try:
        if reset:
            tf.config.experimental.reset_memory_stats("CPU:0")
        return tf.config.experimental.get_memory_info("CPU:0")["peak"] / 2**20
    except ValueError:  # there is no pool
        return 0


def _gpu_megabytes(run: Run) -> float:
    """Only torch can reset its peak."""
    if BACKEND != "torch":
        return float("nan")
    import torch

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def peak_megabytes(run: Run) -> float:
    """How far one call raises the memory in use. It needs Linux and glibc."""
    gc.collect()
    if ON_GPU:
        return _gpu_megabytes(run)
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return float("nan")
    before, pool_before = _status_megabytes("VmRSS"), _tensorflow_pool_peak(reset=True)
    result = run()
    peak, pool_peak = _status_megabytes("VmHWM"), _tensorflow_pool_peak(reset=False)
    del result
    return max(peak - before, pool_peak - pool_before, 0)


def median_milliseconds(runs: list[Run], least: int, seconds: float) -> list[float]:
    times: list[list[float]] = [[] for _ in runs]
    for run in runs:
        run()
    deadline = time.perf_counter() + seconds
    while len(times[0]) < least or (time.perf_counter() < deadline and len(times[0]) < 100):
        for run, record in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            record.append(time.perf_counter() - start)
    return [1000 * statistics.median(record) for record in times]


HEADER = (
    "| work | backend | peer | kerasx ms | peer ms | ratio | target | kerasx MB | peer MB |\n"
    "|---|---|---|--:|--:|--:|---|--:|--:|"
)


def verdict(target: float | None, is_met: bool) -> str:
    return f"{target:.3g}, {'met' if is_met else 'missed'}" if target else ""


def _milliseconds(time: float) -> str:
    return f"{time:.1f}" if time >= 3 else f"{time:.3g}"


def report(race: Race, bytes_per_millisecond: float | None = None) -> None:
    """Prints a Markdown row per peer. The ratio is the peer's time over kerasx's.

    Given the memory's speed, each row ends in the time that memory traffic alone would take.
    """
    floor = ""
    if bytes_per_millisecond:
        floor = f" {_milliseconds(race.floor_bytes / bytes_per_millisecond)} |"
    if race.tolerance is not None:
        for peer in race.peers:
            _require_agreement(race, peer)
    runs = [race.run, *(peer.run for peer in race.peers)]
    ours, *theirs = median_milliseconds(runs, race.least_calls, race.seconds)
    our_memory, *their_memory = map(peak_megabytes, runs)
    for peer, milliseconds, memory in zip(race.peers, theirs, their_memory, strict=True):
        ratio = milliseconds / ours
        times = f"{_milliseconds(ours)} | {_milliseconds(milliseconds)}"
        print(
            f"| {race.work} | {race.backend} | {peer.name} | {times} | {ratio:.3g} "
            f"| {verdict(peer.target, ratio >= (peer.target or 0))} | {our_memory:.0f} "
            f"| {memory:.0f} |{floor}",
            flush=True,
        )
