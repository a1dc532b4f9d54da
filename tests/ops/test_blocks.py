import numpy as np
import pytest

from tests.ops.checking import DTYPES, check, ints, refuses, sample


@pytest.mark.parametrize("dtype", DTYPES)
def test_tile(rng, dtype):
    x = sample(rng, 2, 1, 3, dtype=dtype)
    for repeats in [(2, 3, 1), (1, 1, 1), (1, 2, 4), (0, 1, 2)]:
        check(np.tile(x, repeats), "Tile", x, ints(*repeats))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space(rng, mode):
    deep, wide = sample(rng, 2, 18, 4, 5), np.empty((2, 2, 12, 15), np.float32)
    for c, i, j in np.ndindex(2, 3, 3):
        wide[:, c, i::3, j::3] = deep[:, (i * 3 + j) * 2 + c if mode == "DCR" else c * 9 + i * 3 + j]
    check(wide, "DepthToSpace", deep, blocksize=3, mode=mode)
    check(deep, "SpaceToDepth", wide, blocksize=3, mode=mode)


def test_errors(rng):
    x = sample(rng, 1, 3, 4, 5)
    refuses("cannot repeat", "Tile", x, ints(2))
    refuses("3 channels", "DepthToSpace", x, blocksize=2)
    refuses("4x5 pixels", "SpaceToDepth", x, blocksize=2)
    refuses("4 dimensions", "SpaceToDepth", x[0], blocksize=1)
