import numpy as np
import pytest

from tests.ops.checking import check
from tests.support import normal


@pytest.mark.parametrize("size", [1, 2, 3, 4, 99])
def test_lrn(rng, size):
    x = normal(rng, 2, 6, 3, 2)
    sums = np.stack([(x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] ** 2).sum(1) for c in range(6)], 1)
    check(x / (2 + 0.5 / size * sums) ** 0.75, "LRN", x, size=size, alpha=0.5, bias=2.0, tolerance=1e-6)
