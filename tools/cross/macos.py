"""Links a wheel for Apple's ARM computers, with Zig's compiler. Nothing here can run it."""

import struct
import sys
import zipfile
from pathlib import Path

from . import builds
from .builds import WORK, SetupError

FOLDER = WORK / "macos"
PLATFORM = "macosx-11.0-arm64"
MACH_O_ARM64 = struct.pack("<II", 0xFEEDFACF, 0x0100000C)


def wheel() -> Path:
    root = builds.conda_python("osx-arm64", WORK / "roots" / "macos", "--no-deps")
    python = builds.describe_python(root, PLATFORM, ".abi3.so", "include/python3.11", {"link_extensions": False})
    zig = [sys.executable, "-m", "ziglang"]
    compiler = builds.write_script(FOLDER / "cc", [*zig, "cc", "-target", "aarch64-macos.11.0"])
    cross_file = f"""
[binaries]
c = '{compiler}'
ar = {[*zig, "ar"]}

[host_machine]
system = 'darwin'
cpu_family = 'aarch64'
cpu = 'arm64'
endian = 'little'
"""
    made = builds.build_wheel(FOLDER, cross_file, [python, "-Dopenmp=disabled"], PLATFORM)
    with zipfile.ZipFile(made) as archive:
        modules = [name for name in archive.namelist() if name.endswith(".so")]
        if not modules or not all(archive.read(name).startswith(MACH_O_ARM64) for name in modules):
            raise SetupError(f"{made.name} does not hold modules for arm64 macOS")
    return made
