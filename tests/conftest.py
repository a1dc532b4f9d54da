import numpy as np
import pytest

import weebill


@pytest.fixture(params=weebill.info()["isas"])
def isa(request, monkeypatch):
    """Repeats a test on each instruction set that the CPU has."""
    monkeypatch.setenv("WEEBILL_ISA", request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(20240607)
