"""Runtimes in processes of their own, which take turns."""

import argparse
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..models import catalog
from .work import Work

PAUSE = 0.1  # ONNX Runtime's workers spin for 60 ms after a run.
Figures = dict[str, Any]
Request = tuple[Any, ...]
"""A method of `Contestant` that returns seconds, and its arguments."""


class Process:
    """A module that `serve`s requests in a process of its own, which ends with the stack."""

    def __init__(self, stack: ExitStack, module: str, *arguments: str) -> None:
        command = [sys.executable, "-m", module, *arguments]
        pipe = subprocess.PIPE
        self.process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=catalog.ROOT))
        stack.callback(self.process.kill)

    def ask(self, method: str, *arguments: Any) -> Any:
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            reply = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            raise RuntimeError(f"its process ended with the status {self.process.wait()}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply


class Runtime(Process):
    """A runtime that has loaded a model and run it. `first` is what `Contestant.start` returned."""

    def __init__(self, stack: ExitStack, runtime: str, work: Work, threads: int, static: bool) -> None:
        super().__init__(stack, "tools.speed.contestant")
        self.first = self.ask("start", runtime, str(work.path), threads, work.feed, static)
        self.pause = PAUSE if threads > 1 else 0


@contextmanager
def started(work: Work, threads: int, options: argparse.Namespace) -> Iterator[tuple[dict[str, Runtime], Figures]]:
    """Yield the runtimes that can run the model, Weebill first, and why any other peer cannot."""
    with ExitStack() as stack:
        processes, failures = {}, {}
        for runtime in ("weebill", *options.peers):
            try:
                static = options.static and not work.varies()
                processes[runtime] = Runtime(stack, runtime, work, threads, static)
            except RuntimeError as error:
                if runtime == "weebill":
                    raise
                failures[runtime] = str(error)
            time.sleep(PAUSE)
        if len(processes) == 1:
            raise RuntimeError(f"no peer can run it: {failures}")
        yield processes, failures


def take_turns(processes: dict[str, Runtime], rounds: int, request_of: Callable[[int], Request]) -> Figures:
    """Return, for each runtime, the seconds of each call of each round. The order of the turns rotates."""
    names = list(processes)
    seconds: Figures = {name: [] for name in names}
    for index in range(rounds):
        request = request_of(index)
        for name in names[index % len(names) :] + names[: index % len(names)]:
            seconds[name].append(processes[name].ask(*request))
            time.sleep(processes[name].pause)
    return seconds
