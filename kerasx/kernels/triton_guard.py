"""Loads a Triton kernel on first use, proves it on a small input, and drops it if it ever fails."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from kerasx.backend import Tensor

# The names of the modules that have failed in this process.
failed: set[str] = set()


class LaunchError(RuntimeError):
    """A Triton program could not be compiled or launched."""


def attempt(module: str, action: Callable[[], Any], caught: type[Exception] = LaunchError) -> Any:
    """`action()`, or None and one warning if it fails. The module is not used again after that.

    Other exceptions pass, since they are the caller's: torch's checkpointing stops by one.
    """
    if module in failed:
        return None
    try:
        return action()
    except torch.OutOfMemoryError:
        raise  # No other implementation needs less.
    except caught as error:
        failed.add(module)
        warnings.warn(
            f"kerasx: the Triton kernel for {module.split('.')[-2]} cannot be used here, so slower "
            f"torch operations take its place. The cause: {error!r}",
            RuntimeWarning,
            stacklevel=2,
        )
        return None


def launch(
    kernel: Any, grid: tuple[int, ...], like: Tensor, *arguments: Any, **options: int
) -> None:
    """Triton launches on the current device, which need not be that of the tensors."""

    def start() -> None:
        # Whether products and sums are fused by default depends on Triton's version.
        kernel[grid](*arguments, enable_fp_fusion=True, **options)

    with torch.cuda.device(like.device) if like.is_cuda else contextlib.nullcontext():
        try:
            _despite_warnings(start)
        except Exception as error:
            raise LaunchError(repr(error)) from error


def _despite_warnings(action: Callable[[], Any]) -> Any:
    """A filter may make an error of a warning inside Triton, which may wrap it in its own.

    Only a second try is silenced, since the filters are shared by all threads.
    """
    with contextlib.suppress(Exception):
        return action()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return action()


def is_readable(*tensors: Tensor | None) -> bool:
    """Whether a kernel can read these through a pointer, now and in a backward pass.

    A sharded tensor has no pointer, and one from inference mode cannot be saved for the gradient.
    """
    return all(
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and x.layout == torch.strided
        and x.numel() > 0
        and not (x.is_inference() and torch.is_grad_enabled())
        for x in tensors
        if x is not None
    )


@functools.cache
def _is_installed() -> bool:
    return find_spec("triton") is not None


def proven_module(name: str, reference: Callable[..., Any], device: torch.device) -> Any:
    """Imports a module with `supports`, `run` and `trial`. None if it is broken or wrong.

    `trial(run, device)` gives the results of `run` on a small input, gradients included.
    """

    def prove() -> Any:
        module = _despite_warnings(lambda: import_module(name))
        # The trial must not take part in whatever the caller does, such as checkpointing.
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
            torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x),
        ):
            actual, expected = (module.trial(run, device) for run in (module.run, reference))
            torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
        return None if name in failed else module

    return attempt(name, prove, Exception)


def can_run(name: str, x: Tensor) -> bool:
    is_interpreted = x.is_cpu and os.environ.get("TRITON_INTERPRET") == "1"
    return bool(name not in failed and (x.is_cuda or is_interpreted) and _is_installed())


def trial_values(shape: tuple[int, ...], device: torch.device, seed: int) -> Tensor:
    """Values in [0, 1) that leave the user's random numbers as they are."""
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)
