"""Builds a wheel for each system and architecture. All but the one for macOS are installed with pip, and tested."""

import argparse
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

from . import builds, emulation, macos, windows
from .builds import ROOT, WORK, Architecture, SetupError

ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "armv7": 40}
TRIED_ON = {"x86_64": "ivybridge", "aarch64": "a53", "armv7": "a7"}
LARGEST = 5_000_000
"""Bytes of an installation, without bytecode."""
LARGEST_PAGE = 1 << 16
"""Of an ARM kernel, which refuses a library whose segments are aligned to less than its pages."""
LIBRARIES = re.compile(r"lib(c|m|gcc_s)\.so\.\d|ld-linux.*|libgomp-\w+\.so[.\d]*")
"""All that a wheel may ask of the system, and its own copy of OpenMP."""


def bundle(wheel: Path, architecture: Architecture) -> Path:
    """Copy the architecture's OpenMP library into a wheel. auditwheel gives it the oldest tag that it is fit for."""
    folder = WORK / "wheels" / f"{architecture.name}-bundled"
    shutil.rmtree(folder, ignore_errors=True)
    libraries = [str(architecture.root / place / architecture.triple) for place in ("usr/lib", "lib")]
    command = [sys.executable, "-m", "auditwheel", "repair", f"--wheel-dir={folder}", wheel]
    builds.run(command, {"AUDITWHEEL_LD_LIBRARY_PATH": os.pathsep.join(libraries)})
    return next(folder.glob("*.whl"))


def install(wheel: Path, architecture: Architecture) -> Path:
    """Install a wheel into a new folder with the target's own Python, whose pip refuses a wrong tag."""
    folder = WORK / "wheels" / architecture.name
    shutil.rmtree(folder, ignore_errors=True)
    python = builds.make_python(architecture, architecture.oldest_cpu, folder / "python")
    # On armv7, pip reads the float ABI from the header of `sys.executable`, which here would be a script.
    binary = architecture.root / "usr/bin/python3"
    pip = f"import runpy, sys; sys.executable = {str(binary)!r}; runpy.run_module('pip', run_name='__main__')"
    command = [python, "-c", pip, "install", "--isolated", "--no-index", "--no-deps", "--no-compile"]
    builds.run(
        [*command, f"--target={folder / 'site'}", wheel], {"PYTHONPATH": str(builds.lend(["pip"], folder / "pip"))}
    )
    print(builds.run([python, folder / "site/bin/weebill", "info"], {"PYTHONPATH": str(folder / "site")}), end="")
    return folder / "site"


def check(wheel: Path, site: Path, architecture: Architecture) -> None:
    if not re.search(rf"-abi3-manylinux_2_\d+_{architecture.machine}\.whl$", wheel.name):
        raise SetupError(f"{wheel.name} has the wrong tags")
    for module in (site / "weebill").rglob("*.so"):
        if not module.name.endswith(".abi3.so") or module.read_bytes()[18] != ELF_MACHINES[architecture.name]:
            raise SetupError(f"{module.name} is not an abi3 module for {architecture.name}")
        for library in re.findall(r"NEEDED +(\S+)", builds.run([architecture.program("objdump"), "-p", module])):
            if not LIBRARIES.fullmatch(library):
                raise SetupError(f"{module.name} needs {library}")


def check_segments(site: Path, architecture: Architecture) -> None:
    """Weebill's modules must be hardened, and on ARM every library must load under a kernel of any page size."""
    for library in site.rglob("*.so*"):
        headers = builds.run([architecture.program("readelf"), "--program-headers", "--wide", library])
        if library.name.endswith(".abi3.so") and "GNU_RELRO" not in headers:
            raise SetupError(f"{library.name} was linked without RELRO")
        alignment = min(int(size, 16) for size in re.findall(r"^ +LOAD .* (0x\w+)$", headers, re.MULTILINE))
        if architecture != builds.X86_64 and alignment < LARGEST_PAGE:
            raise SetupError(f"{library.name} has segments that are aligned to only {alignment} bytes")


def check_size(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > LARGEST:
        raise SetupError(f"{wheel.name} installs {size:,} bytes, and the limit is {LARGEST:,}")
    print(f"installed size   {size / 1e6:.2f} MB")


def tested_wheel(name: str) -> Path | None:
    """None if its tests fail."""
    if name == "macos":
        return macos.wheel()
    if name == "windows":
        windows.install(wheel := windows.wheel())
        return wheel if windows.test(*emulation.SAMPLE) else None
    build = emulation.BUILDS[name]
    wheel = bundle(build.wheel(), build.architecture)
    site = install(wheel, build.architecture)
    check(wheel, site, build.architecture)
    check_segments(site, build.architecture)
    return wheel if emulation.test(TRIED_ON[name], site, emulation.SAMPLE, live=False) else None


def main() -> int:
    names = [*builds.ARCHITECTURES, "windows", "macos"]
    parser = argparse.ArgumentParser("tools/wheels", description=__doc__)
    parser.add_argument("--only", action="append", choices=names, help="may be repeated")
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="the folder for the wheels that pass")
    options = parser.parse_args()
    for name in options.only or names:
        if (wheel := tested_wheel(name)) is None:
            return 1
        check_size(wheel)
        os.makedirs(options.output, exist_ok=True)
        print(shutil.copy(wheel, options.output), f"({wheel.stat().st_size / 1e6:.1f} MB)\n", flush=True)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(str(error))
