from pathlib import Path

import numpy as np
import pytest

import weebill
from tests.support import run_op
from weebill import ops


def test_every_file_with_operators_is_a_family():
    files = Path(ops.__file__).parent.glob("*.py")
    assert {file.stem for file in files if "\n    names = (" in file.read_text()} <= set(ops.FAMILIES)


def test_an_attribute_that_nobody_reads_is_unsupported():
    with pytest.raises(weebill.UnsupportedError, match=r'Identity.*"colour"'):
        run_op("Identity", np.float32(1), colour=1)


def test_a_missing_attribute_or_input_is_damage():
    with pytest.raises(weebill.ModelError, match='Cast "y0": attribute "to" is missing'):
        run_op("Cast", np.float32(1))
    with pytest.raises(weebill.ModelError, match='Gather "y0": a required input is missing'):
        run_op("Gather", np.float32([1]))
