"""What the design buys: the descriptor cache, and a stream that outlives a run."""

import numpy as np
import pytest

import weebill
from tests.support import normal, one_node
from tools.models import catalog
from weebill._kernels.stream import Stream


@pytest.fixture(params=["deconvolution", "detector"])
def subject(request, rng):
    """Its name, its model and its feed. They are small, since that is where the cost of a call shows."""
    if request.param == "detector":
        return "detector", catalog.DETECTOR, catalog.feed("detector", (1, 3, 128, 128))
    arrays = normal(rng, 1, 32, 16, 16), normal(rng, 32, 16, 4, 4)
    return "deconvolution", *one_node("ConvTranspose", *arrays, constant=(1,), strides=[2, 2], pads=[1] * 4)


@pytest.mark.parametrize("cache", ["on", "off"])
def test_descriptor_cache(measure, subject, cache):
    name, source, feed = subject
    model = weebill.load(source, threads=1, **({} if cache == "on" else {"cache_bytes": 0}))
    measure(lambda: model.run(feed), f"cache-{name}", "weebill", 1)
    assert (model.stats().plan_hits > 0) == (cache == "on")


@pytest.mark.parametrize("stream", ["kept", "new"])
def test_stream(measure, subject, stream):
    """Both run one cached plan, so that the stream alone differs."""
    name, source, feed = subject
    model, inputs = weebill.load(source, threads=1), list(feed.values())
    plan, kept = model._engine.executor.plan(model._engine.schedule, model._engine.schedule.start, inputs), Stream(1)
    arrays = inputs + [np.empty(*kind) for kind in plan.fresh]
    measure(lambda: (kept if stream == "kept" else Stream(1)).run(plan.program, arrays), f"stream-{name}", "weebill", 1)
    np.testing.assert_array_equal(arrays[-1], [*model.run(feed).values()][-1])
