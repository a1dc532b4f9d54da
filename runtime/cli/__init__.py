"""The `weebill` command. Each subcommand is a module with `add_arguments(parser)` and `main(options)`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from .. import __version__
from ..errors import WeebillError, printable

COMMANDS = {
    "run": "run a model on .npy, .npz, picture or .wav files",
    "inspect": "list a model's inputs, outputs and operators, and what is unsupported",
    "bench": "measure cold start, time and memory",
    "profile": "show where a model's time goes",
    "check": "compare a model's results with ONNX Runtime's, or with saved ones",
    "quantize": "make an int8 model that keeps its accuracy, and report on it",
    "cache": "show, fill or clear a folder that keeps models ready to start",
    "exec": "run a Python program with Weebill in the place of onnxruntime",
    "stand-in": "put Weebill in the place of onnxruntime in this environment for good, or undo that",
    "info": "show the version, instruction set and thread count",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _module(command: str) -> ModuleType:
    return import_module(f".{command.replace('-', '_')}", __name__)


def _hint(stray: str, options: argparse.Namespace) -> str:
    if "input" in options and os.path.isfile(stray):
        return ": an input file goes after --input"
    return ": several numbers take commas between them" if stray.replace(".", "").isdecimal() else ""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = _Parser(prog="weebill", description="Run ONNX models on ARM and x86 CPUs.")
    parser.add_argument("--version", action="version", version=f"weebill {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in arguments[:1]:  # Only the chosen one is imported.
            _module(name).add_arguments(command)
    options, extra = parser.parse_known_args(arguments)
    if extra:
        commands.choices.get(options.command, parser).error(f"unexpected {' '.join(extra)}{_hint(extra[0], options)}")
    if options.command is None:
        parser.print_help(sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _module(options.command).main(options)
        sys.stdout.flush()
        return int(status or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails too.
        return 141
    except (WeebillError, MemoryError, OSError) as error:
        print(f"weebill: {printable(str(error) or 'out of memory', 10_000)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
