"""GatherBlockQuantized, in the forms that NumPy computes. test_packed.py has the kernels."""

import numpy as np
import pytest

import weebill
from tests.ops.checking import refuses
from tests.support import assert_close, normal, one_node, run, run_op, run_peer
from weebill.dtypes import UINT4

GATHER = "com.microsoft.GatherBlockQuantized"


@pytest.mark.parametrize("constant", [(), (0, 2, 3)])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("rows", [(9,), (9, 2)])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_bit_packed_values(rng, bits, rows, symmetric, constant):
    """Three blocks leave each row of zero points with a part of a byte."""
    quantized, zeros = (rng.integers(0, 256, (*rows, -(-count * bits // 8)), np.uint8) for count in (48, 3))
    inputs = quantized, np.array([[0, 8, -1], [2, 2, 5]]), normal(rng, *rows, 3), None if symmetric else zeros
    model, feed = one_node(GATHER, *inputs, constant=constant, bits=bits, block_size=16, quantize_axis=len(rows))
    [got] = run(model, feed)
    values, points = (np.unpackbits(x, -1, bitorder="little").reshape(*rows, -1, bits) for x in (quantized, zeros))
    points = 2 ** (bits - 1) if symmetric else (points @ 2 ** np.arange(bits))[..., :3].repeat(16, -1)
    assert_close(got, ((values @ 2 ** np.arange(bits) - points) * inputs[2].repeat(16, -1))[inputs[1]])
    if constant:  # The peer refuses zero points whose shape is not declared.
        assert_close(got, run_peer(model, feed)[0])


def test_bit_packed_values_are_centred_without_zero_points():
    quantized, scale = np.full((2, 8), 0x98, np.uint8), np.float32([[1], [2]])
    np.testing.assert_array_equal(run_op(GATHER, quantized, np.array(1), scale, block_size=16), [0, 2] * 8)


@pytest.mark.parametrize("axis", [0, 1])
def test_blocks_along_the_gathered_axis(rng, axis):
    quantized, scale = rng.integers(0, 16, (32, 32)).astype(UINT4), normal(rng, *[(2, 32), (32, 2)][axis])
    got = run_op(GATHER, quantized, np.array([17, 3]), scale, block_size=16, gather_axis=axis, quantize_axis=axis)
    assert_close(got, (quantized * scale.repeat(16, axis)).take([17, 3], axis))


def test_what_does_not_fit_is_refused():
    quantized, index, scale = np.zeros((2, 24), np.uint8), np.array([1]), np.ones((2, 3), np.float32)
    any_stage = {"error": weebill.WeebillError, "block_size": 16}
    refuses("zero points have shape 2x3", GATHER, quantized, index, scale, np.zeros((2, 3), np.uint8), **any_stage)
    refuses("calls for 2x6", GATHER, quantized, index, scale, bits=2, **any_stage)
    with pytest.raises(weebill.UnsupportedError, match="3 bits"):
        weebill.load(one_node(GATHER, quantized, index, scale, bits=3)[0])
