"""`weebill exec`."""

import argparse
import os
import runpy
import sys
from importlib.util import find_spec

from .. import ort


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "weebill exec (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    explanation = "a Python file, or a Python command on PATH; all that follows is its own"
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help=explanation)


def _refuse(reason: str) -> int:
    print(f"weebill: {reason}", file=sys.stderr)
    return 2


def main(options: argparse.Namespace) -> int:
    if not options.program:
        return _refuse("expected a script, or -m and a module")
    name = options.program[0]
    if not options.module and not os.path.exists(name):
        from shutil import which

        if (name := which(name)) is None:
            return _refuse(f"there is no script {options.program[0]}")
    # As under `python`, the program's own folder comes first, in the place of this command's.
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if options.module else os.path.dirname(os.path.realpath(name))
    ort.install()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [ort._PATH, os.environ.get("PYTHONPATH")]))
    sys.argv = [name, *options.program[1:]]
    if not options.module:
        runpy.run_path(name, run_name="__main__")
    elif _exists(name):
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    else:
        return _refuse(f"there is no module {name}")
    return 0


def _exists(module: str) -> bool:
    parent = module.rpartition(".")[0]
    if parent and not (_exists(parent) and hasattr(__import__(parent, fromlist=["_"]), "__path__")):
        return False
    return not module.startswith(".") and find_spec(module) is not None
