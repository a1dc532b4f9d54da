"""`weebill exec`."""

import argparse
import os
import sys
from shutil import which

from .. import ort
from ..errors import InputError
from ..system.platform import become


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "weebill exec (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("-m", dest="flag", action="store_const", const="-m", help="run a module, as `python -m` does")
    forms.add_argument("-c", dest="flag", action="store_const", const="-c", help="run this code, as `python -c` does")
    explanation = "a Python file, or a Python command on PATH; all that follows is its own"
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help=explanation)


def main(options: argparse.Namespace) -> None:
    """Become a plain `python` with the stand-in on its path, so that nothing else differs for the program."""
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        raise InputError("expected a script, -m and a module, or -c and code")
    if options.flag:
        program = [options.flag, *program]
    elif not os.path.exists(program[0]):
        if (script := which(program[0])) is None:
            raise InputError(f"there is no script {program[0]}")
        program = [script, *program[1:]]
    path = os.pathsep.join(filter(None, [ort._PATH, os.environ.get("PYTHONPATH")]))
    become([sys.executable, *program], os.environ | {"PYTHONPATH": path})
