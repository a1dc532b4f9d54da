"""Links a wheel for Apple's ARM computers, with Zig's compiler. Nothing here can run it."""

import shutil
import struct
import sys
import zipfile
from pathlib import Path

from . import builds
from .builds import WORK, SetupError

FOLDER = WORK / "macos"
PLATFORM = "macosx-11.0-arm64"
TARGET = "aarch64-macos.11.0"
# Zig takes -march for the name of a CPU. Apple's M1, its default, has all that is asked for but i8mm.
_WITHOUT_MARCH = 'set -- "${@/#-march=*i8mm/-mcpu=apple_m1+i8mm}"; exec "${@/#-march=*/-mcpu=apple_m1}"'
MACH_O_ARM64 = struct.pack("<II", 0xFEEDFACF, 0x0100000C)


def wheel() -> Path:
    root = builds.conda_python("osx-arm64", WORK / "roots" / "macos", "--no-deps")
    # Meson asks this Python about the other, whose settings it is given in place of its own.
    settings = "_sysconfigdata__darwin_darwin"
    (FOLDER / "settings").mkdir(parents=True, exist_ok=True)
    shutil.copy(root / "lib" / "python3.11" / f"{settings}.py", FOLDER / "settings")
    variables = [f"PYTHONPATH={FOLDER / 'settings'}", f"_PYTHON_SYSCONFIGDATA_NAME={settings}"]
    python = builds.write_script(FOLDER / "python", ["env", *variables, sys.executable])
    zig = [sys.executable, "-m", "ziglang"]
    compiler = builds.write_script(FOLDER / "cc", ["bash", "-c", _WITHOUT_MARCH, "cc", *zig, "cc", "-target", TARGET])
    cross_file = f"""
[binaries]
c = '{compiler}'
ar = {[*zig, "ar"]}
python = '{python}'
pkg-config = '{builds.require("pkg-config", "pkgconf")}'

[host_machine]
system = 'darwin'
cpu_family = 'aarch64'
cpu = 'arm64'
endian = 'little'
"""
    made = builds.build_wheel(FOLDER, cross_file, ["-Dopenmp=disabled"], PLATFORM, MACOSX_DEPLOYMENT_TARGET="11.0")
    with zipfile.ZipFile(made) as archive:
        modules = [name for name in archive.namelist() if name.endswith(".so")]
        if not modules or not all(archive.read(name).startswith(MACH_O_ARM64) for name in modules):
            raise SetupError(f"{made.name} does not hold modules for arm64 macOS")
    return made
