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
    "bi,oij,bj->bo": [(2, 3), (5, 3, 4), (2, 4)],
    "iij,k,jl,l->": [(3, 3, 2), (4,), (2, 5), (1,)],
    "ab,cd,bc,a->da": [(2, 3), (4, 5), (3, 4), (2,)],
}


@pytest.mark.parametrize("equation", CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_equations(rng, equation, dtype):
    operands = [sample(rng, *shape, dtype=dtype) % 9 for shape in CASES[equation]]
    check(np.asarray(np.einsum(equation, *operands), dtype), "Einsum", *operands, equation=equation)


@pytest.mark.parametrize("equation", [equation for equation in CASES if equation != "ij,jk->ik"])
def test_floats_run_as_kernels(rng, equation):
    operands = [sample(rng, *shape) for shape in CASES[equation]]
    assert "numpy" not in kernels_of(*one_node("Einsum", *operands, equation=equation))


def test_errors(rng):
    x = sample(rng, 2, 3)
    refuses("do not fit", "Einsum", x, x, equation="ij,jk")
    refuses("does not fit", "Einsum", x, equation="ijk")
    for equation in ("ij,jk", "ij->k", "i1", "ij->ii", "......", "i.j"):
        refuses("not an equation", "Einsum", x, equation=equation, error=weebill.ModelError)
