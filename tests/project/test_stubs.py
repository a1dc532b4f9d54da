"""The stubs of the compiled modules name what those hold."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

from weebill import _kernels

FOLDER = Path(_kernels.__file__).parent
MODULES = sorted(path.name.partition(".")[0] for path in FOLDER.glob("[!_]*.so"))


def declared(body):
    """The classes, functions and variables of a module or a class."""
    found = {node.name: node for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    return found | {node.target.id: node for node in body if isinstance(node, ast.AnnAssign)}


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_every_module_has_a_stub():
    assert sorted(path.stem for path in FOLDER.glob("*.pyi")) == MODULES


@pytest.mark.parametrize("name", MODULES)
def test_a_stub_declares_only_what_exists(name):
    module = import_module(f"{_kernels.__name__}.{name}")
    stub = declared(ast.parse((FOLDER / f"{name}.pyi").read_text()).body)
    values = [key for key in public(stub) if "TypeAlias" not in ast.unparse(stub[key])]
    assert not [key for key in values if not hasattr(module, key)]
    for key in values:
        node, real = stub[key], getattr(module, key)
        if isinstance(node, ast.ClassDef):
            assert public(declared(node.body)) <= set(dir(real)), key
            assert {ast.unparse(base) for base in node.bases} <= {base.__name__ for base in real.__mro__}, key
        elif isinstance(node, ast.FunctionDef):
            assert callable(real), key
        elif (annotation := ast.unparse(node.annotation)) == "int":
            assert isinstance(real, int), f"{key} is not {annotation}"
