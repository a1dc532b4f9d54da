import numpy as np
import pytest

import weebill
from tests.ops.checking import check, refuses, sample
from tests.support import kernels_of, one_node

CASES = {
    "ij->ji": [(2, 3)],
    "ii": [(3, 3)],
    "...ii ->...i": [(2, 3, 3)],
    "bA": [(2, 3)],
    "i,i": [(4,), (4,)],
    "i,j": [(4,), (3,)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "bchw,bkc->bhwk": [(2, 3, 4, 5), (2, 6, 3)],
    "abcd,dcb->a": [(2, 3, 4, 5), (5, 4, 3)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "ij,jk->k": [(2, 3), (3, 4)],
    "ij,jk->ik": [(2, 0), (0, 4)],
    "ij,ij->i": [(2, 1), (2, 4)],
    "ij,jk,kl->il": [(2, 3), (3, 4), (4, 5)],
}


@pytest.mark.parametrize("equation", CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_equations(rng, equation, dtype):
    operands = [sample(rng, *shape, dtype=dtype) % 9 for shape in CASES[equation]]
    check(np.asarray(np.einsum(equation, *operands), dtype), "Einsum", *operands, equation=equation)


def test_a_product_of_two_runs_as_kernels(rng):
    model = one_node("Einsum", sample(rng, 2, 3, 4, 5), sample(rng, 2, 6, 3), equation="bchw,bkc->bhwk")
    assert "matmul" in kernels_of(*model)


def test_errors(rng):
    x = sample(rng, 2, 3)
    refuses("do not fit", "Einsum", x, x, equation="ij,jk")
    refuses("does not fit", "Einsum", x, equation="ijk")
    for equation in ("ij,jk", "ij->k", "i1", "ij->ii", "......", "i.j"):
        refuses("not an equation", "Einsum", x, equation=equation, error=weebill.ModelError)
