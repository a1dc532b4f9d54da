import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, node, normal, run_peer

LAST, FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


@pytest.mark.parametrize(
    ("shape", "back", "outputs", "cancels"),
    [
        ((4,), FIRST, "y", True),
        ((4, 1), FIRST, "y", True),
        ((), FIRST, "y", True),
        ((4, 4), FIRST, "y", False),
        ((4,), LAST, "y", False),
        ((4,), FIRST, "y b", False),
    ],
)
def test_only_an_inverse_pair_around_private_work_cancels(rng, shape, back, outputs, cancels):
    nodes = [node("Transpose", "x", "a", perm=LAST), node("Sub", "k a", "b"), node("Clip", ["b", "", "top"], "c")]
    nodes += [node("PRelu", "c k", "d"), node("Transpose", "d", "y", perm=back)]
    feed = {"x": normal(rng, 2, 4, 4, 4)}
    source = build(nodes, feed, outputs, {"k": np.asarray(normal(rng, *shape)), "top": np.float32(0.5)})
    model = weebill.load(source)
    assert_close(model.run(feed)["y"], run_peer(source, feed)[0])
    assert any(each.op == "Transpose" for each in model._engine.nodes) != cancels
