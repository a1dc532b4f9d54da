import numpy as np
import pytest

import weebill
from tests.support import build, node, one_node, run, run_op
from weebill import ops

X = np.float32([1, -2, 3])


@pytest.fixture(autouse=True)
def _forget_registered_operators():
    yield
    for op in ops.CUSTOM:
        del ops.REGISTRY[f"weebill.user.{op}"]
    ops.CUSTOM.clear()


def test_a_missing_operator_runs_once_it_is_registered():
    with pytest.raises(weebill.UnsupportedError, match=r"my\.ops\.Above"):
        run_op("my.ops.Above", X)

    @weebill.register_op("Above", domain="my.ops")
    def above(x, omitted, scale, *, level):
        assert omitted is None
        return x[x > level] * scale, (x > level).sum()

    nodes = [node("my.ops.Above", ["x", "", "two"], "kept count", level=0.0), node("Transpose", "kept", "y")]
    model = weebill.load(build(nodes, {"x": X}, "y count", {"two": np.float32(2)}))
    assert [value.tolist() for value in model.run({"x": X}).values()] == [[2, 6], 2]
    assert [value.tolist() for value in model.run({"x": -X}).values()] == [[4], 1]


def test_it_replaces_a_built_in_operator_in_the_passes_too():
    weebill.register_op("Identity", np.negative)
    assert run(*one_node("Identity", X))[0].tolist() == [-1, 2, -3]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: None, "must return arrays"),
        (lambda x: (), "gave 0 outputs"),
    ],
)
def test_failures_name_the_node(function, message):
    weebill.register_op("Faulty", function)
    with pytest.raises(weebill.WeebillError, match=f'Faulty "y0".*{message}'):
        run_op("Faulty", X)


@pytest.mark.parametrize(
    ("function", "kind"), [(lambda x: 1 / 0, ZeroDivisionError), (lambda x: x.fill(0), ValueError)]
)
def test_an_exception_of_the_function_comes_out_as_itself(function, kind):
    weebill.register_op("Faulty", function)
    with pytest.raises(kind, match='Faulty "y0"') as caught:
        run_op("Faulty", X)
    assert type(caught.value) is kind


def test_arguments_are_checked():
    for arguments in [("", abs), (abs, "Name"), ("Name", 3), ("weebill.Conv", abs)]:
        with pytest.raises(weebill.InputError):
            weebill.register_op(*arguments)
