"""What differs by backend and is no kernel, one topic a module.

Each topic (`ops`, `gradients`, `failures`, `execution`, `trainer`) declares and documents its
functions. The file of the same name in a backend's folder replaces those that need the
backend itself; see `backend.per_backend`.
"""

from kerasx.runtime.backend import BACKEND, Tensor

__all__ = ["BACKEND", "Tensor"]
