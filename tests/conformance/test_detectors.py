"""Exported detectors and a segmenter, with all that follows their networks, give ONNX Runtime's results."""

import pytest

import weebill
from tests.support import assert_close, need, run_peer
from tools.models import exports
from tools.speed import workloads

pytestmark = [pytest.mark.full, pytest.mark.native]


@pytest.mark.parametrize("name", exports.VISION)
def test_it_matches_the_peer(name):
    need("torch")
    path, feed = workloads.workload(name)
    model = weebill.load(path)
    # The mirror image gives other numbers of boxes, for which the first plans must not be taken.
    for picture in (feed, {name: x[..., ::-1].copy() for name, x in feed.items()}):
        for got, want in zip(model.run(picture).values(), run_peer(str(path), picture), strict=True):
            assert got.dtype == want.dtype and want.any()
            assert_close(*(map(workloads.in_order, (got, want)) if name in workloads.RANKED else (got, want)), 1e-3)
