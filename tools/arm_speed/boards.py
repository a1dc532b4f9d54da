"""The boards that are emulated, and how each is described to the programs on it."""

from pathlib import Path
from typing import NamedTuple

from ..cross.builds import AARCH64, ARMV7, Architecture

LINE = 64
CORES = 4
STALLS = 1.5
"""A real core's cycles over the pipeline model's, in which no load misses the first cache and no branch is missed.

It is fitted to the times that are published for a Pi 4.
"""


class Cache(NamedTuple):
    kibibytes: int
    ways: int
    shared: bool = False


class Board(NamedTuple):
    title: str
    cpu: str
    """As QEMU has it."""
    pipeline: str
    """The core whose model gives the cycles."""
    gigahertz: float
    midr: int
    features: str
    caches: list[Cache]
    bandwidth: float
    """In GB/s, to and from memory."""
    architecture: Architecture = AARCH64

    def milliseconds(self, cycles: float, traffic: float) -> float:
        """Return the time of a run in which one core takes so many cycles, and all move so many bytes."""
        return (STALLS * cycles / self.gigahertz + traffic / self.bandwidth) / 1e6

    def hierarchy(self, busy: int) -> str:
        """The data caches that one core has while `busy` cores work, as the plugin takes them."""
        shares = [(cache, busy if cache.shared else 1) for cache in self.caches]
        return ":".join(f"{cache.kibibytes * 1024 // parts}:{cache.ways // parts}" for cache, parts in shares)

    def describe(self, folder: Path) -> None:
        """Write the files from which runtimes learn the CPU. QEMU's -L shows them in place of the host's."""
        cpus = "sys/devices/system/cpu"
        files: dict[str, object] = {f"{cpus}/{name}": f"0-{CORES - 1}" for name in ("possible", "present", "online")}
        files[f"{cpus}/kernel_max"] = CORES - 1
        files["proc/cpuinfo"] = "\n".join(
            f"processor\t: {cpu}\nBogoMIPS\t: 108.00\nFeatures\t: {self.features}\nCPU implementer\t: 0x41\n"
            f"CPU architecture: {7 if self.architecture == ARMV7 else 8}\n"
            f"CPU variant\t: {self.midr >> 20 & 15:#x}\nCPU part\t: {self.midr >> 4 & 0xFFF:#x}\n"
            f"CPU revision\t: {self.midr & 15}\n"
            for cpu in range(CORES)
        )
        for cpu in range(CORES):
            files |= {f"{cpus}/cpu{cpu}/{name}": value for name, value in self._core(cpu).items()}
        for name, value in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"{value}\n")

    def _core(self, cpu: int) -> dict[str, object]:
        masks = {True: f"{2**CORES - 1:x}", False: f"{1 << cpu:x}"}
        lists = {True: f"0-{CORES - 1}", False: f"{cpu}"}
        files: dict[str, object] = {"online": 1, "regs/identification/midr_el1": f"{self.midr:#018x}"}
        files |= {f"cpufreq/cpuinfo_{end}_freq": round(self.gigahertz * 1e6) for end in ("min", "max")}
        files |= {"topology/core_id": cpu, "topology/physical_package_id": 0}
        for name, shared in ("thread_siblings", False), ("core_siblings", True):
            files |= {f"topology/{name}": masks[shared], f"topology/{name}_list": lists[shared]}
        for index, cache in enumerate([self.caches[0], *self.caches]):
            facts = {"level": max(index, 1), "type": ("Data", "Instruction", "Unified")[min(index, 2)]}
            facts |= {"size": f"{cache.kibibytes}K", "ways_of_associativity": cache.ways, "coherency_line_size": LINE}
            facts |= {"shared_cpu_map": masks[cache.shared], "shared_cpu_list": lists[cache.shared]}
            files |= {f"cache/index{index}/{name}": value for name, value in facts.items()}
        return files


_V8 = "fp asimd evtstrm crc32 cpuid"
_V8_2 = _V8 + " atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"
_V7 = "half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32 lpae evtstrm"
_PI3 = Board("Pi 3 B+", "cortex-a53", "cortex-a53", 1.4, 0x410FD034, _V8, [Cache(32, 4), Cache(512, 16, True)], 2)
_PI5_CACHES = [Cache(64, 4), Cache(512, 8), Cache(2048, 16, True)]
BOARDS = {
    "pi3": _PI3,
    # QEMU has no 32-bit Cortex-A53, but a Cortex-A7 runs the same instructions.
    "pi3-32": _PI3._replace(
        title="Pi 3 B+, 32-bit", cpu="cortex-a7", pipeline="cortex-a53-32", features=_V7, architecture=ARMV7
    ),
    # Nor has it a Cortex-A55, which has the features of a Cortex-A76. The RK3566 has no private second level.
    "rk3566": Board("RK3566", "cortex-a76,midr=0x412fd050", "cortex-a55", 1.8, 0x412FD050, _V8_2, _PI3.caches, 4),
    "pi4": Board("Pi 4", "cortex-a72", "cortex-a72", 1.8, 0x410FD083, _V8, [Cache(32, 2), Cache(1024, 16, True)], 4),
    # LLVM gives the A76 the A57's pipeline, with half its vector width. The Neoverse N1 is an A76 for servers.
    "pi5": Board("Pi 5", "cortex-a76", "neoverse-n1", 2.4, 0x414FD0B1, _V8_2, _PI5_CACHES, 12),
}


class Published(NamedTuple):
    """A peer's time on all the cores of a real board, and how far the estimate is from it."""

    runtime: str
    model: str
    precision: str
    board: str
    milliseconds: float
    error: float | None
    """What `tools/arm-speed --calibrate` has printed, if it has been run for this case."""


PUBLISHED = [
    Published("xnnpack", "mobilenetv2", "float32", "pi4", 46, -0.09),
    Published("xnnpack", "mobilenetv2_qdq", "float32", "pi4", 17, -0.04),
    Published("ncnn", "mobilenetv2", "float32", "pi4", 62, 0.16),
    Published("ncnn", "yolo11n", "float16", "pi5", 94, None),
]
