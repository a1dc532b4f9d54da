"""Builds for other CPUs and compilers, and runs the tests that need only NumPy and pytest, under QEMU where needed.

The quick form runs the tests marked every_cpu on each emulated CPU, and one case of each kernel test on a
Cortex-A53 and a Cortex-A7. A kernel test is one that takes the fixture `isa`.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..models import catalog
from . import builds, musl
from .builds import AARCH64, ROOT, WORK, X86_64, Build, SetupError

PYTEST = ["pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"]
MARKED = ("--scope=marked",)
KERNELS = ("--scope=kernels",)
BEST_KERNELS = (*KERNELS, "--best", "--cases=3")
SAMPLE = (*KERNELS, "--best", "--cases=1")
THREADS = "tests/system/test_any_system.py"
EVERYTHING = ("--scope=all",)
EVERY_TEST_ONCE = (*EVERYTHING, "--best", "--cases=2")
EMULATED_ISAS = (*EVERYTHING, "--only-isas=avxvnni,avx512,avx512vnni", "--cases=9")
# The instruction set neondot differs from plain NEON in the integer and float16 microkernels only.
DOT_KERNELS = (*SAMPLE, "-k", "every_cpu or integer or quantized or int8 or packed or float16")
INT8_KERNELS = (*SAMPLE, "-k", "test_integer or test_quantized or test_int8_tensors or int8_lstm")
INT8_TILES = (
    "--best",
    "-k",
    "edge_of_the_tile",
    "tests/ops/test_integer.py",
    "tests/passes/test_int8_tensors.py",
)


class Machine(NamedTuple):
    """A build, a CPU to emulate or None, the instruction sets of that CPU, and the tests of each form."""

    build: Build
    cpu: str | None
    isas: str | None
    quick: Sequence[str] | None
    full: Sequence[str]


HOST = builds.HOST or X86_64
BUILDS = {name: Build(name, architecture) for name, architecture in builds.ARCHITECTURES.items()}
# Debian's libgomp for armv7 is aligned to 4 kB, so a wheel that held it would not load under a Pi 5's 16 kB pages.
BUILDS["armv7"] = BUILDS["armv7"]._replace(options=("-Dopenmp=disabled",))
SIMDE = Build("simde", X86_64, options=("-Dsimde=true",)).quick
# Debian has no OpenMP library for musl, so this build runs on plain threads.
MUSL = Build("musl", HOST, options=("-Dopenmp=disabled",), musl=True).quick
NO_OPENMP = Build("no-openmp", HOST, options=("-Dopenmp=disabled",)).quick
# Clang comes with an OpenMP library for this machine alone.
CLANG_AARCH64 = Build("clang-aarch64", AARCH64, clang=True, options=("-Dopenmp=disabled",)).quick
MACHINES = {
    "a7": Machine(BUILDS["armv7"], "cortex-a7", "generic,neon", SAMPLE, BEST_KERNELS),
    "a53": Machine(BUILDS["aarch64"], "cortex-a53", "generic,neon", SAMPLE, BEST_KERNELS),
    "a76": Machine(BUILDS["aarch64"], "cortex-a76", "generic,neon,neondot", DOT_KERNELS, BEST_KERNELS),
    # QEMU has no Cortex-A55. A Cortex-A76 with its number gets the microkernels for in-order cores.
    "a55": Machine(BUILDS["aarch64"], "cortex-a76,midr=0x412fd050", "generic,neon,neondot", INT8_TILES, BEST_KERNELS),
    "i8mm": Machine(
        BUILDS["aarch64"], "max,sve=off,pauth=off", "generic,neon,neondot,i8mm", INT8_KERNELS, BEST_KERNELS
    ),
    "a9": Machine(BUILDS["armv7"], "cortex-a9", "generic,neon", None, MARKED),
    "a9-no-neon": Machine(BUILDS["armv7"], "cortex-a9,neon=off", "generic", None, MARKED),
    "ivybridge": Machine(BUILDS["x86_64"], "IvyBridge", "generic", MARKED, MARKED),
    "old-numpy": Machine(BUILDS[HOST.name], None, None, None, EVERY_TEST_ONCE),
    "simde": Machine(SIMDE, None, "generic,avx2,avxvnni,avx512,avx512vnni", None, EMULATED_ISAS),
    "musl": Machine(MUSL, None, None, None, (*SAMPLE, f"--whole={THREADS}")),
    # A program that embeds this machine's Python would not find the libraries of the root's NumPy.
    "no-openmp": Machine(NO_OPENMP, None, None, None, (*SAMPLE, "--whole=tests/system/", "-k", "not embedded")),
    "clang": Machine(Build("clang", HOST, clang=True).quick, None, None, None, BEST_KERNELS),
    "clang-a76": Machine(CLANG_AARCH64, "cortex-a76", "generic,neon,neondot", None, SAMPLE),
}


@cache
def make_site(build: Build, quick: bool) -> Path:
    """A folder that holds a build of Weebill. With `quick`, this Python's own serves for its architecture."""
    if quick and build == BUILDS[HOST.name]:
        return builds.lend(["weebill"], build.folder / "installed")
    if build == SIMDE:
        builds.require_header("simde/x86/avx512.h", "libsimde-dev")
    return (build.quick if quick and "quick" not in build.name else build).unpack()


def test(name: str, site: Path, arguments: Sequence[str], live: bool) -> bool:
    """Run pytest on one machine, with Weebill from `site`. Unless `live`, its output shows only if it fails."""
    machine, folder = MACHINES[name], WORK / "runs" / name
    path = [site, builds.lend(PYTEST, folder / "pytest"), ROOT]
    if machine.build.musl:
        python = musl.make_python(machine.build.architecture, folder / "python")
    else:
        python = builds.make_python(machine.build.architecture, machine.cpu, folder / "python")
    start = time.monotonic()

    # Without CI, a test that needs a peer or a download is skipped, as on a board.
    dropped = ("CI", "WEEBILL_ISA", "PYTHONDONTWRITEBYTECODE")
    environment = {key: value for key, value in os.environ.items() if key not in dropped}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, path))
    environment["OMP_WAIT_POLICY"] = "passive"
    if machine.cpu:
        environment["WEEBILL_TEST_CACHE"] = str(only_det4(folder / "cache"))
    command = [str(python), "-m", "pytest", "-q", "-rfE", "-p", "tools.cross.selection", "-p", "no:cacheprovider"]
    command += [f"--seed={name}", *([f"--isas={machine.isas}"] if machine.isas else []), *arguments]
    output = None if live else subprocess.PIPE
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT, text=True)

    lines = (done.stdout or "").splitlines()
    verdict = f"FAILED with status {done.returncode}" if done.returncode else "passed"
    verdict += f" in {time.monotonic() - start:.0f} s"
    print("\n".join([*(lines if done.returncode else lines[-1:]), f"{name}: {verdict}"]), flush=True)
    return not done.returncode


def only_det4(folder: Path) -> Path:
    """A cache of test models that holds one. The others would take hours."""
    link = folder / "models" / "det4.onnx"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(catalog.fetch("det4"))
    return folder


def main() -> int:
    epilog = "Other arguments go to pytest. With --loops first, it checks the NEON microkernels' inner loops instead."
    parser = argparse.ArgumentParser("tools/test-arm", description=__doc__, epilog=epilog)
    parser.add_argument("--full", action="store_true", help="more tests, and also AVX-512, Clang and musl")
    parser.add_argument(
        "--every-test", action="store_true", help="all cases of all tests, on every instruction set; takes hours"
    )
    parser.add_argument("--on", action="append", choices=MACHINES, help="only this machine; may be repeated")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="machines at a time")
    options, extra = parser.parse_known_args()
    options.full |= options.every_test
    names = options.on or [name for name, machine in MACHINES.items() if options.full or machine.quick]
    if HOST != X86_64 and not options.on and "simde" in names:
        names.remove("simde")

    def job(name: str) -> bool:
        machine = MACHINES[name]
        arguments = machine.full if options.full else machine.quick or machine.full
        arguments = EVERYTHING if options.every_test else arguments
        try:
            with builds.only_one(f"site-{machine.build.name}"):
                site = make_site(machine.build, quick=not options.full)
            return test(name, site, [*arguments, *extra], live=min(len(names), options.jobs) == 1)
        except (SetupError, catalog.UnavailableError) as error:
            print(f"{name}: FAILED: {error}", flush=True)
            return False

    with ThreadPoolExecutor(options.jobs) as pool:
        failed = [name for name, passed in zip(names, pool.map(job, names), strict=True) if not passed]
    print(f"Failed: {', '.join(failed)}" if failed else f"Passed: {', '.join(names)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
