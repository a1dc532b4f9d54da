import numpy as np
import pytest

from weebill import InputError
from weebill.cli.random_inputs import input_shapes
from weebill.graph import ValueInfo


def shapes(declared, *texts):
    inputs = [ValueInfo(name, np.dtype(np.float32), shape) for name, shape in zip("abc", declared, strict=False)]
    return list(input_shapes(inputs, texts, {}).values())


def test_shapes_are_filled_in():
    assert shapes([("n", 3, 8, 8), ()]) == [(1, 3, 8, 8), ()]
    assert shapes([("n", "m"), ("n", "m"), ("n",)], "a=2x64") == [(2, 64), (2, 64), (2,)]
    assert shapes([(None, None), (None, None), (2, None, 128)], "b=1,5", "1X576") == [(1, 576), (1, 5), (2, 1, 128)]


@pytest.mark.parametrize(
    ("declared", "texts", "message"),
    [
        ([(1, 3, "h", "w")], [], "1 x 3 x h x w.*--shape"),
        ([(1, None)], [], "--shape"),
        ([None], [], "not declared"),
        ([(1, 3, "h", "w")], ["1x4x8x8"], "1x4x8x8 does not fit.*1 x 3 x h x w"),
        ([(1, "w")], ["x=1x2"], 'no input "x"'),
        ([(1, "w")], ["1x-2"], "expected a shape"),
    ],
)
def test_shapes_that_are_missing_or_wrong(declared, texts, message):
    with pytest.raises(InputError, match=message):
        shapes(declared, *texts)
