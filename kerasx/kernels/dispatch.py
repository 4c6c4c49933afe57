"""Chooses which implementation of a kernel runs."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, Generic, TypeVar

from kerasx.backend import BACKEND, Tensor, backend, switch

Result = TypeVar("Result")


def allows_fast_forms() -> bool:
    return switch.choice != "reference" and not backend.needs_plain_operations()


def is_xla_on_gpu(x: Tensor) -> bool:
    return BACKEND != "torch" and backend.is_fused() and not backend.on_cpu(x)


class Kernel(Generic[Result]):
    """A whole operation, given its reference and the names of the modules beside that.

    Each of those has `supports(*arguments)` and `run(*arguments)`, which may return None to pass
    the work on. A name that starts with a backend's, or "triton" for torch, is used only there.
    """

    def __init__(self, reference: Callable[..., Result], *names: str) -> None:
        self.reference = reference
        self.implementations: dict[str, Any] = {}
        package = reference.__module__.rpartition(".")[0]
        for name in names:
            prefix = name.partition("_")[0]
            if prefix == "triton" and BACKEND == "torch":
                self.implementations[name] = _Triton(f"{package}.{name}", reference)
            elif prefix == BACKEND or prefix not in ("triton", "torch", "jax", "tensorflow"):
                self.implementations[name] = import_module(f"{package}.{name}")

    def candidates(self, *arguments: Any) -> Iterator[str]:
        """The implementations that take `arguments`, fastest first. The reference takes all."""
        if allows_fast_forms():
            for name, implementation in self.implementations.items():
                if implementation.supports(*arguments):
                    yield name

    def __call__(self, *arguments: Any) -> Result:
        for name in self.candidates(*arguments):
            result: Result | None = self.implementations[name].run(*arguments)
            if result is not None:
                return result
        return self.reference(*arguments)


class _Triton:
    """Stands for a module of Triton programs, which `triton_guard` loads on first use."""

    def __init__(self, name: str, reference: Callable[..., Any]) -> None:
        self.name, self.reference = name, reference
        self.guard = import_module("kerasx.kernels.triton_guard")
        self.module: Any = None

    def supports(self, batch: Any, request: Any) -> bool:
        x = batch.prediction
        # Under torch.compile, the compiler writes its own kernels from the reference.
        if backend.on_cpu(x) or backend.is_fused() or not self.guard.can_run(self.name, x):
            return False
        if self.module is None:
            self.module = self.guard.proven_module(self.name, self.reference, x.device)
        return self.module is not None and bool(self.module.supports(batch, request))

    def run(self, batch: Any, request: Any) -> Any:
        return self.guard.attempt(self.name, lambda: self.module.run(batch, request))
