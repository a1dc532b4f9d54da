"""`weebill exec`."""

import argparse
import os
import sys
from shutil import which

from .. import ort
from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "weebill exec (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    explanation = "a Python file, or a Python command on PATH; all that follows is its own"
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help=explanation)


def main(options: argparse.Namespace) -> None:
    """Become a plain `python` with the stand-in on its path, so that nothing else differs for the program."""
    program = options.program[options.program[:1] == ["--"] :]
    if not program:
        raise InputError("expected a script, or -m and a module")
    name, *arguments = program
    if not options.module and not os.path.exists(name) and (name := which(name)) is None:
        raise InputError(f"there is no script {program[0]}")
    path = os.pathsep.join(filter(None, [ort._PATH, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *["-m"] * options.module, name, *arguments]
    os.execve(sys.executable, command, os.environ | {"PYTHONPATH": path})
