"""The stubs of the compiled modules name what those hold."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

from tools.models.catalog import ROOT
from weebill import _kernels

FOLDER = Path(_kernels.__file__).parent
MODULES = sorted(path.stem for path in ROOT.glob("pyx/*/*.pyx"))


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


def source_of(path):
    return re.sub(
        r'^include "(.+)"$', lambda line: source_of(path.parent / line[1]), path.read_text(), flags=re.MULTILINE
    )


def parameters_in_source(name):
    """The parameters of each Python function and method that has a fixed number, by class and function."""
    found, owner, source = {}, "", source_of(next(ROOT.glob(f"pyx/*/{name}.pyx")))
    headers = r"(?ms)^(?:cdef )?class (\w+)|^(    )?(?:def|cpdef(?: \w+)?) (\w+)\((.*?)\)[^:)\n]*:$"
    for kind, indent, function, parameters in re.findall(headers, re.sub(r"\[:[^]]*\]", "", source)):
        owner = kind or owner
        if "*" not in parameters:
            found[owner if indent else "", function] = re.findall(r"(\w+)(?:=[^,]*)?\s*(?:,|$)", parameters)
    return found


def test_stubs_have_the_parameters_of_the_source():
    real, stubbed = {}, {}
    for name in MODULES:
        real |= {(name, *key): parameters for key, parameters in parameters_in_source(name).items()}
        stub = declared(ast.parse((FOLDER / f"{name}.pyi").read_text()).body)
        scopes = {"": stub} | {key: declared(node.body) for key, node in stub.items() if isinstance(node, ast.ClassDef)}
        for owner, scope in scopes.items():
            for key, node in scope.items():
                if isinstance(node, ast.FunctionDef) and (name, owner, key) in real:
                    stubbed[name, owner, key] = [argument.arg for argument in node.args.args]
    assert len(stubbed) > 90
    assert stubbed == {key: real[key] for key in stubbed}
