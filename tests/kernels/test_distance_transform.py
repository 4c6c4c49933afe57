import numpy as np
import pytest
from kernel_support import PATHS
from scipy import ndimage
from support import close

from kerasx.backend import switch
from kerasx.kernels.distance_transform import distance_to
from kerasx.testing.common import tensor

pytestmark = pytest.mark.each_backend


@PATHS
@pytest.mark.parametrize("by_sample", [False, True])
def test_distances_match_scipy(by_sample, path):
    targets = np.random.default_rng(0).random((3, 5, 1, 7)) < 0.1
    targets[2] = False
    steps = np.array([[2, 1, 0.5], [0.7, 3, 1.5] if by_sample else [2, 1, 0.5], [1, 1, 1]])
    spacing = [tensor(column) for column in steps.T] if by_sample else steps[0].tolist()
    expected = [ndimage.distance_transform_edt(~targets[at], steps[at]) for at in (0, 1)]
    with switch.forced(path):
        close(distance_to(tensor(targets), (1, 2, 3), spacing), [*expected, np.inf + expected[0]])
