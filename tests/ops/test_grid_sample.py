import numpy as np
import pytest

from tests.ops.checking import check, refuses
from tests.support import assert_close, kernels_of, need, normal, one_node, run, run_op


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_against_pytorch(rng, mode, padding, aligned):
    torch = need("torch")
    for sizes in [(4, 5), (1, 3)] + [(2, 3, 4)] * (mode != "bicubic"):
        x, grid = normal(rng, 2, 3, *sizes), 1.5 * normal(rng, 2, *[6] * len(sizes), len(sizes))
        want = torch.nn.functional.grid_sample(
            torch.from_numpy(x), torch.from_numpy(grid), mode, padding, bool(aligned)
        )
        attrs = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        check(want.numpy(), "GridSample", x, grid, opset=16, tolerance=1e-5, **attrs)


def test_wild_coordinates_read_nothing():
    grid = np.float32([np.nan, np.inf, -1e38, 0]).reshape(1, 4, 1)
    check(np.float32([[[0, 0, 0, 2]]]), "GridSample", np.float32([[[1, 2, 3]]]), grid)


def test_the_grid_must_fit(rng):
    refuses("does not fit", "GridSample", normal(rng, 1, 1, 2, 2), normal(rng, 1, 2, 2, 3))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("channels", [1, 17, 70])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_the_kernel_matches_the_numpy_form(rng, isa, padding, channels, mode):
    x, grid = normal(rng, 3, channels, 4, 5), 1.5 * normal(rng, 3, 9, 11, 2)
    grid[:, 0, :3, 0] = grid[:, 1, :3, 1] = (np.nan, np.inf, -1e38) if padding != "reflection" else (-1, 0, 1)
    model, feed = one_node("GridSample", x, grid, padding_mode=padding, mode=mode)
    assert "grid sample" in kernels_of(model, feed)
    assert_close(run(model, feed)[0], run_op("GridSample", x.astype(np.float64), grid, padding_mode=padding, mode=mode))


@pytest.mark.parametrize("batch", [(1, 1, 1), (1, 1)], ids=["kernel", "numpy"])
def test_a_small_cubic_weight_keeps_its_digits(batch):
    x, t = np.float32([0, 0, 0, 0, 1]).reshape(*batch, 5), 3 / 4096
    grid = np.float32([t / 2, 0][: len(batch) - 1]).reshape(*batch, -1)
    y = run_op("GridSample", x, grid, mode="cubic", align_corners=1, opset=20)
    np.testing.assert_allclose(y.item(), -0.75 * t * t * (1 - t), rtol=1e-5)
