"""Reads the inner loops of the compiled NEON microkernels, and checks them. tools/arm-speed estimates their speed."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from . import builds
from .builds import AARCH64, ARMV7, Architecture, Build, SetupError

HOT = re.compile("gemm_float |gemm_int8 |slide")
"""The microkernels whose loops are checked. Those that slide are the float depthwise ones."""
LEAST_FMA_SHARE = 0.7

BRANCH = re.compile(r"(b\.?(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(\.[nw])?|[ct]bn?z) (.*, )?(?P<to>[0-9a-f]+) <")
MULTIPLY = re.compile(r"(f?ml[as]|[su]dot|[su]mlal2?|[su]mull2?) v|v(ml[as]|mlal|mull)\.\w+ q")
BY_LANE = re.compile(r"\[\d\]$")
VECTOR = re.compile(r"\b[vq]\d")
SPILL = re.compile(r"((ld|st)u?[rp] [qds]\d|v(ldr|str|ld1|st1|ldm|stm)).*\bsp\b")
SCALAR = re.compile(r"f(add|sub|mul|div|n?madd|n?msub|min|max|cmp)\w* s\d|v(add|sub|mul|div|ml[as]|cmpe?)\.f32 s\d")
# QEMU runs these on a Cortex-A9, which has none of them.
BEYOND_A9 = re.compile(r"vfn?m[as]|[su]div")


class Loop(NamedTuple):
    """A loop with no loop inside it."""

    microkernel: str
    code: list[str]

    def count(self, pattern: re.Pattern[str]) -> int:
        return sum(bool(pattern.match(line)) for line in self.code)

    @property
    def multiplies(self) -> int:
        return self.count(MULTIPLY)

    @property
    def by_lane(self) -> int:
        return sum(bool(MULTIPLY.match(line) and BY_LANE.search(line)) for line in self.code)

    @property
    def share(self) -> float:
        return self.multiplies / len(self.code)


def functions(architecture: Architecture, path: Path) -> dict[str, dict[int, str]]:
    """The instructions of each function in an object file, by address."""
    found: dict[str, dict[int, str]] = {}
    for line in builds.run([architecture.program("objdump"), "-d", "--no-show-raw-insn", path]).splitlines():
        if name := re.fullmatch(r"[0-9a-f]+ <([^.>]*).*>:", line):
            code = found.setdefault(name[1], {})
        elif instruction := re.match(r" *([0-9a-f]+):\t(.*?)\s*(//|@|;|$)", line):
            code[int(instruction[1], 16)] = " ".join(instruction[2].split())
    return found


def inner_loops(code: dict[int, str]) -> Iterator[list[str]]:
    jumps = {at: int(branch["to"], 16) for at, line in code.items() if (branch := BRANCH.match(line))}
    backward = {at: to for at, to in jumps.items() if to <= at}
    for end, start in backward.items():
        body = [line for at, line in code.items() if start <= at <= end]
        leaves = any(re.match(r"(ret|b|b\.[nw]|bx)( |$)|(pop|ldm).*pc}", line) for line in body[:-1])
        if not leaves and not any(start <= to and at < end for at, to in backward.items()):
            yield body


def loops(build: Build) -> Iterator[Loop]:
    """The inner loops that use vectors, in the microkernels of each NEON instruction set."""
    for path in sorted(build.folder.glob("meson/pyx/simd/libneon*.a.p/*.o")):
        family = f"{path.parent.name[3:-4]} {path.name.removesuffix('.c.o')}"
        for name, code in functions(build.architecture, path).items():
            for body in inner_loops(code):
                if any(VECTOR.search(line) for line in body):
                    yield Loop(f"{family} {name}", body)


def main_loops(found: list[Loop]) -> list[Loop]:
    """Of each hot microkernel, the loop with the most multiplications. The others deal with edges."""
    ordered = sorted(found, key=lambda loop: (loop.microkernel, loop.multiplies))
    return list(
        {loop.microkernel: loop for loop in ordered if loop.multiplies and HOT.search(loop.microkernel)}.values()
    )


def faults(architecture: Architecture, hot: list[Loop]) -> Iterator[str]:
    for loop in hot:
        for pattern, what in ((SPILL, "moves vectors to or from the stack"), (SCALAR, "does scalar arithmetic")):
            if loop.count(pattern):
                yield f"{loop.microkernel} {what}"
    # A folded microkernel multiplies whole vectors of A, so it has no use for lanes.
    products = [loop for loop in hot if loop.microkernel.startswith("neon_float32 gemm_float panel")]
    if not products:
        yield "no float GEMM loop was found"
        return
    for loop in products:
        if loop.by_lane < loop.multiplies:
            yield f"{loop.microkernel} does not multiply by lane"
    # The in-order loop loads each vector by three instructions, which issue beside others.
    usual = [loop for loop in products if "in_order" not in loop.microkernel]
    widest = max(usual, key=lambda loop: (loop.multiplies, -loop.share))
    if architecture == AARCH64 and widest.share < LEAST_FMA_SHARE:
        yield f"{widest.microkernel} is only {widest.share:.0%} multiply-adds"


def beyond_a9(build: Build) -> Iterator[str]:
    for path in sorted(build.folder.glob("meson/pyx/**/*.o")):
        for name, code in functions(build.architecture, path).items():
            if line := next(filter(BEYOND_A9.match, code.values()), None):
                yield f"{name} in {path.name} has `{line}`, which a Cortex-A9 lacks"


def table(shown: list[Loop]) -> Iterator[str]:
    heads = ["isa, family, microkernel", "instructions", "multiplies", "by lane", "spills", "scalar"]
    yield f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}"
    for loop in shown:
        cells = [loop.microkernel, len(loop.code), f"{loop.multiplies} ({loop.share:.0%})", loop.by_lane]
        cells += [loop.count(SPILL), loop.count(SCALAR)]
        yield f"| {' | '.join(map(str, cells))} |"


def main() -> int:
    parser = argparse.ArgumentParser("tools/test-arm --loops", description=__doc__)
    parser.add_argument("--all", action="store_true", help="list every vector loop of every microkernel")
    parser.add_argument("--code", metavar="TEXT", help="print the listed loops whose names contain TEXT")
    options = parser.parse_args()
    wrong = []
    for architecture in (AARCH64, ARMV7):
        build = Build(architecture.name, architecture).quick
        build.wheel()
        found = list(loops(build))
        hot = main_loops(found)
        shown = found if options.all else hot
        print(f"\n{architecture.name}\n")
        if options.code:
            for loop in shown:
                if options.code in loop.microkernel:
                    print(f"{loop.microkernel}:", *loop.code, sep="\n    ")
        else:
            print(*table(shown), sep="\n")
        problems = [*faults(architecture, hot), *(beyond_a9(build) if architecture == ARMV7 else ())]
        wrong += [f"{architecture.name}: {problem}" for problem in problems]
    print("", *wrong or ["The loops pass their checks."], sep="\n")
    return bool(wrong)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(str(error))
