"""Results that must be the same on every CPU. Run this file on x86-64 to record the detector's again."""

from pathlib import Path

import numpy as np
import pytest

import weebill
from tests.support.fetching import model_path
from tools.models import catalog

pytestmark = pytest.mark.every_cpu

RECORDED = Path(__file__).with_name("det4_on_x86.npy")


def detect_text():
    picture = catalog.feed("det4", (1, 3, 96, 128))["x"][:, :, 16:80, 32:]
    (probabilities,) = weebill.load(model_path("det4"), threads=2).run({"x": picture}).values()
    return probabilities


def test_det4_gives_what_it_gave_on_x86():
    want = np.load(RECORDED)
    assert (want > 0.9).mean() > 0.05 and (want < 0.1).mean() > 0.05 and (abs(want - 0.5) < 0.4).sum() > 20
    np.testing.assert_allclose(detect_text(), want, rtol=0, atol=1e-4)


if __name__ == "__main__":
    np.save(RECORDED, detect_text())
