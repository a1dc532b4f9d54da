"""Damages models and feeds, and checks that load and run end in a result or a WeebillError, and soon.

Any other exception is a fault. So is a warning, such as that of a recording which fails where planning does not, and a
value outside its error bound.

It is meant for the sanitizer build: tools/sanitize -m tools.fuzz.fuzzer --minutes 20
It starts from random graphs, and from the models that the tests run, which the first call gathers.
"""

import argparse
import faulthandler
import mmap
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
import warnings
from contextlib import suppress
from random import Random
from typing import Any

import numpy as np

import weebill
from weebill import limits, ops
from weebill.onnx.reader import read_model
from weebill.onnx.writer import model_bytes

from ..models.catalog import ROOT
from .blocks.grower import DATA_KINDS
from .error_bound import PRECISIONS, check_values
from .mutations import MUTATIONS, Case, damage_bytes
from .random_graphs import random_model, resized
from .unoptimised import run_unoptimised

FOLDER = ROOT / "build" / "fuzz"
GATHERED_TESTS = ["tests/ops", "tests/passes", "tests/conformance/test_backend.py"]
GATHERED_TESTS += ["tests/engine/test_hostile.py", "tests/engine/test_objects.py"]
MEMORY_LIMIT = 48 << 20
CPU_SECONDS = 20
"""A case that takes longer hangs. The limits on work are lowered to about a thousandth of this."""
OUTCOMES = ("ran", "refused at load", "refused in the run", "FAULT")

Corpus = list[list[tuple[bytes, dict[str, Any]]]]
"""Models with their feeds, in groups of the same operators."""


def make_case(corpus: Corpus, seed: int) -> tuple[bytes, dict[str, Any]]:
    random = Random(seed)
    if corpus and random.random() < 0.7:
        source, feed = random.choice(random.choice(corpus))
        file = read_model(source)
    else:
        file, feed, _ = random_model(seed, random.choice(DATA_KINDS))
    case, raw = Case(file, dict(feed), random), random.random() < 0.08
    wanted = 0 if raw else random.choice((0, 1, 1, 1, 2, 2, 3, 5))
    with warnings.catch_warnings(action="ignore"):
        for mutate in random.choices(MUTATIONS, k=4 * wanted):
            # A mutation may find nothing to work on.
            with suppress(IndexError, ValueError, TypeError, AttributeError):
                if wanted:
                    mutate(case)
                    wanted -= 1
        try:
            source = model_bytes(file)
        except (weebill.WeebillError, TypeError, ValueError, AttributeError):
            return make_case(corpus, seed + (1 << 40))
    return damage_bytes(source, random) if raw else source, case.feed


def check(source: bytes, feed: dict[str, Any], threads: int, precision: str) -> str:
    """Return the outcome, or raise. A warm run into used arrays, and an unpickled model, must repeat the first."""
    outcome = "refused at load"
    try:
        model = weebill.load(source, threads=threads, memory_limit=MEMORY_LIMIT, precision=precision)
        outcome = "refused in the run"
        feed = {
            name: feed[name]
            for name in [*[info.name for info in model.inputs], *model._engine.overridable]
            if name in feed
        }
        # After other shapes, the plan for this one is replayed from a record.
        for other in range(3 if threads == 1 else 0):
            with suppress(weebill.WeebillError):
                model.run(feed | resized(numbers(feed), len(source) + other))
        first = model.run(feed)
        again = [model.run(feed, out={name: np.ones_like(array) for name, array in numbers(first).items()})]
        if threads == 2:
            again.append(pickle.loads(pickle.dumps(model)).run(feed))
    except weebill.WeebillError as error:
        assert str(error).isprintable() and len(str(error)) < 20_000, f"the message is unfit for a terminal: {error!r}"
        return outcome
    if not any(word in source for word in (b"Random", b"Bernoulli", b"Multinomial")):
        for results in again:
            assert same(results, first), "another run gave another result"
        if len(first) == len(model.outputs):  # one that is declared twice may have two types
            compare(numbers(first), source, feed, model.precision)
    return "ran"


def numbers(values: dict[str, Any]) -> dict[str, Any]:
    """Without the strings, sequences, maps and absent optionals."""
    return {name: x for name, x in values.items() if isinstance(x, np.ndarray) and x.dtype.kind in "biuf"}


def same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return list(a) == list(b) and same([*a.values()], [*b.values()])
    if isinstance(a, list):
        return len(a) == len(b) and all(map(same, a, b))
    return np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f")


def compare(results: dict[str, Any], source: bytes, feed: dict[str, Any], precision: str) -> None:
    """Hold the results against the unoptimised ones."""
    try:
        wanted = run_unoptimised(source, feed, MEMORY_LIMIT)
    except weebill.WeebillError:
        return
    for name, got in results.items():
        want = wanted[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{name} has another type or shape unoptimised"
    check_values(results, wanted, source, feed, PRECISIONS[precision])


def try_seed(corpus: Corpus, seed: int) -> str:
    source, feed = make_case(corpus, seed)
    isas, unraisable = weebill.info()["isas"], []
    os.environ["WEEBILL_ISA"] = isas[seed % len(isas)]
    # On x86, only the generic instruction set computes in float16.
    precision = "float16" if seed // len(isas) % 4 == 3 else "float32"
    sys.unraisablehook = unraisable.append  # where a kernel's failed bounds check ends up
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            outcome = check(source, feed, 1 + seed % 3, precision)
        assert not unraisable, f"{unraisable[0].exc_value!r} in {unraisable[0].object}"
        assert not caught, f"it warned: {caught[0]}"
    except Exception:
        print(f"seed {seed}:\n{traceback.format_exc(-4, chain=False)}", flush=True)
        return "FAULT"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return outcome


def fuzz(corpus: Corpus, first: int, stop: int, seconds: float) -> int:
    """Return the number of faults. Cases run in a child, so that the search goes on after a crash or a hang."""
    shared = np.frombuffer(mmap.mmap(-1, 8 * (1 + len(OUTCOMES))), np.int64)
    seed, counts = shared[:1], shared[1:]
    seed[0], spent = first, sum(os.times()[2:4])
    while seed[0] < stop and (left := spent + seconds - sum(os.times()[2:4])) > 0:
        if not (child := os.fork()):
            limits.RUN_SECONDS, limits.FOLD_SECONDS, limits.LOOP_TRIPS = 0.03, 0.01, 300
            faulthandler.register(signal.SIGPROF, chain=True)
            while seed[0] < stop and time.process_time() < min(left, 60):
                counts[OUTCOMES.index(try_seed(corpus, int(seed[0])))] += 1
                seed[0] += 1
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print(f"seed {seed[0]}: {'it hangs' if status == -signal.SIGPROF else f'exit status {status}'}", flush=True)
            counts[-1] += 1
            seed[0] += 1
        tally = ", ".join(f"{count:,} {outcome}" for outcome, count in zip(OUTCOMES, counts, strict=True))
        print(f"{(sum(os.times()[2:4]) - spent) / 60:.1f} minutes, up to seed {seed[0]}: {tally}", flush=True)
    return int(counts[-1])


def load_corpus() -> Corpus:
    path = FOLDER / "corpus.pickle"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "pytest", "-q", "-p", "tools.fuzz.corpus", f"--corpus={path}", *GATHERED_TESTS]
        subprocess.run(command, cwd=ROOT, check=False)
    return pickle.loads(path.read_bytes())


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="tools.fuzz.fuzzer", description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=1, help="of CPU time")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--cases", type=int, default=sys.maxsize)
    parser.add_argument("--random-graphs-only", action="store_true")
    parser.add_argument(
        "--save", action="store_true", help=f"only write the case of --seed to {FOLDER.relative_to(ROOT)}"
    )
    options = parser.parse_args(arguments)
    corpus = [] if options.random_graphs_only else load_corpus()
    ops.registry()
    if options.save:
        source, feed = make_case(corpus, options.seed)
        FOLDER.mkdir(parents=True, exist_ok=True)
        (FOLDER / f"{options.seed}.onnx").write_bytes(source)
        np.savez(FOLDER / f"{options.seed}.npz", **feed)
        return 0
    return 1 if fuzz(corpus, options.seed, options.seed + options.cases, 60 * options.minutes) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
