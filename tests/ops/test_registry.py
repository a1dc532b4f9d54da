import pkgutil
from importlib import import_module

import numpy as np
import pytest

import weebill
from tests.support import need, run_op
from weebill import ops


def test_the_index_names_the_file_of_every_operator():
    for module in pkgutil.walk_packages(ops.__path__, "weebill.ops."):
        import_module(module.name)
    own = {name: kind for name, kind in ops.REGISTRY.items() if kind.__module__.startswith("weebill.ops.")}
    files = {name: kind.__module__.removeprefix("weebill.ops") for name, kind in own.items()}
    assert {name: file for name, file in files.items() if not name.startswith("weebill.user.")} == ops.MODULES


def test_an_attribute_that_nobody_reads_is_unsupported():
    with pytest.raises(weebill.UnsupportedError, match=r'Identity.*"colour"'):
        run_op("Identity", np.float32(1), colour=1)


def test_a_missing_attribute_or_input_is_damage():
    with pytest.raises(weebill.ModelError, match='Cast "y0": attribute "to" is missing'):
        run_op("Cast", np.float32(1))
    with pytest.raises(weebill.ModelError, match='Gather "y0": a required input is missing'):
        run_op("Gather", np.float32([1]))


def test_operators_allow_as_many_outputs_as_their_schemas():
    most = {}
    for schema in need("onnx").defs.get_all_schemas_with_history():
        name = f"{schema.domain}.{schema.name}".lstrip(".")
        most[name] = max(most.get(name, 0), schema.max_output)
    allowed = {name: kind.most_outputs or 2**31 - 1 for name, kind in ops.registry().items() if name in most}
    assert len(allowed) > 190
    assert allowed == {name: most[name] for name in allowed}
