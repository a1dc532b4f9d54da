"""Each folder of the package imports only from those below it, and no modules import each other."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import weebill
from tools.models.catalog import ROOT

PACKAGE = Path(weebill.__file__).parent
LAYERS = """
    __main__ cli ort weebill backend generation quantizer accuracy files arrays loading model cache_dir pickles engine
    passes ops lowering steps cache onnx about system dtypes graph _kernels system.cores system.memory system.platform
    errors limits costs records _source
""".split()  # noqa: SIM905


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py") if "path" not in path.relative_to(PACKAGE).parts}


def imports(path):
    """The package's modules that a file imports anywhere, even under TYPE_CHECKING."""
    waiting = [ast.parse(path.read_bytes())]
    for node in waiting:
        if isinstance(node, ast.ImportFrom) and node.level:
            base = resolve_name("." * node.level + (node.module or ""), name_of(path.with_name("__init__.py")))
            yield from (name if (name := f"{base}.{alias.name}") in MODULES else base for alias in node.names)
        else:
            waiting += ast.iter_child_nodes(node)


IMPORTS = {name: set(imports(path)) for name, path in MODULES.items()}


def depth(module):
    name = module.removeprefix("weebill.")
    return LAYERS.index(name if name in LAYERS else name.partition(".")[0])


def test_imports_point_down():
    assert not [(name, other) for name, others in IMPORTS.items() for other in others if depth(other) < depth(name)]


def test_compiled_modules_import_only_what_lies_below_them():
    source = "".join(path.read_text() for path in ROOT.glob("pyx/*/*.p[xy][xid]"))
    lines = re.findall(r"^\s*from (weebill[\w.]*) c?import \(?\s*(.+)", source, re.MULTILINE)
    imported = [f"{base}.{name}" for base, names in lines for name in re.findall(r"\w+", names)]
    assert min(map(depth, imported)) == LAYERS.index("_kernels")


def test_operators_leave_kernels_to_the_lowering():
    ops = {name: others for name, others in IMPORTS.items() if name.startswith("weebill.ops")}
    assert not [(name, other) for name, others in ops.items() for other in others if "._kernels" in other]


def test_there_are_no_cycles():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= set(MODULES)


def test_each_part_of_the_planning_module_lists_what_it_takes_from_the_others():
    texts = {path.name: path.read_text() for path in ROOT.glob("pyx/planning/*.pxi")}
    code = {name: re.sub(r'""".*?"""|#[^\n]*', "", text, flags=re.DOTALL) for name, text in texts.items()}
    homes = {
        found: name
        for name, text in code.items()
        for found in re.findall(r"^c?p?def (?:\w+ )*(\w+)(?<!enum)[(:]", text, re.MULTILINE)
    }
    for name, text in code.items():
        text = re.sub(r"def (?:\w+ )*\w+\(", "(", text)
        used = set(re.findall(r"(?<![\w.])([A-Z]\w+|\w+(?=\())", text)) & homes.keys()
        listed = re.findall(r"From (\S+): ([^.]*)\.", texts[name])
        listed = {(home, each) for home, names in listed for each in re.findall(r"\w+", names) if each in homes}
        assert listed == {(homes[each], each) for each in used if homes[each] != name}, name
