"""The exact Euclidean distance transform.

`distance_to(targets, axes, spacing)` gives each position's distance to the nearest true one of the
boolean `targets` along `axes`, as float32 and without a gradient. It is infinite if there is none.
Each axis's spacing is a number, or a tensor of one per index of the first axis.
"""

from kerasx.kernels.dispatch import Kernel
from kerasx.kernels.distance_transform import reference

distance_to = Kernel(reference.run, "sweep")

__all__ = ["distance_to"]
