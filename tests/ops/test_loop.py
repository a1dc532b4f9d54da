import numpy as np
import pytest

from tests.support import build, graph, node, run, run_peer


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize("condition", ["", "yes"])
def test_the_counter_and_the_condition_have_the_shape_that_the_body_declares(shape, condition):
    copies = [node("Identity", "go", "on"), node("Identity", "i", "counted"), node("Identity", "go", "seen")]
    body = graph(copies, {"i": (np.int64, shape), "go": (bool, shape)}, "on counted seen")
    feed = {"trips": np.array(3)}
    source = build([node("Loop", ["trips", condition], "y z", body=body)], feed, "y z", {"yes": np.ones(shape, bool)})
    y, z = run(source, feed)
    np.testing.assert_array_equal(y, np.arange(3).reshape(3, *shape), strict=True)
    assert [y.shape, z.shape] == [each.shape for each in run_peer(source, feed)]
