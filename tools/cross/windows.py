"""Builds the wheel for Windows with MinGW-w64, installs it under Wine, and runs the tests there.

The quick form runs the tests of what differs by system, and one case of each kernel test.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from ..models import catalog
from . import builds, emulation
from .builds import ROOT, WORK, SetupError

FOLDER = WORK / "windows"
PYTHON = WORK / "roots" / "windows"
PACKAGES = ["numpy", "pillow", "tqdm", "pip", "colorama", "pytest", "onnx==1.24.0", "onnxruntime==1.32.0"]
LIBRARIES = {"kernel32.dll", "msvcrt.dll", "python3.dll"}
"""All that a module may ask of the system. GCC's own libraries are linked into the modules."""
SYSTEM_TESTS = ["tests/system/test_any_system.py", "tests/cache_dir", "tests/files", "tests/cli/test_exec.py"]
# Wine lacks the service behind this module, and the module waits for it.
SITE_CUSTOMIZATION = "import sys; sys.modules['_wmi'] = None\n"


def _program(name: str) -> str:
    return builds.require(f"x86_64-w64-mingw32-{name}", "gcc-mingw-w64-x86-64-win32")


def _describe_python() -> Path:
    """Write what Meson would otherwise ask Windows' Python (PEP 739), and return the file."""
    # Meson looks for the stable ABI's library under a key with a hyphen, where PEP 739 has an underscore.
    library = {"link_extensions": True, "dynamic": "python3.dll", "dynamic-stableabi": str(PYTHON / "python3.dll")}
    details = {
        "schema_version": "1.0",
        "base_prefix": str(builds.conda_python("win-64", PYTHON)),
        "platform": "win-amd64",
        "language": {"version": "3.11"},
        "implementation": {"name": "cpython"},
        "abi": {"flags": [], "extension_suffix": ".pyd", "stable_abi_suffix": ".pyd"},
        "libpython": library,
        "c_api": {"headers": "include"},
    }
    (path := PYTHON / "build-details.json").write_text(json.dumps(details))
    return path


def wheel(quick: bool = False) -> Path:
    """With `quick`, only the microkernels are optimised."""
    python = f"-Dpython.build_config={_describe_python()}"
    cross_file = f"""
[binaries]
c = {builds.cached([_program("gcc")])}
ar = '{_program("ar")}'
strip = '{_program("strip")}'

[host_machine]
system = 'windows'
cpu_family = 'x86_64'
cpu = 'x86_64'
endian = 'little'
"""
    options = [python, "-Dopenmp=enabled", *(["-Dglue_optimization=0"] if quick else [])]
    return builds.build_wheel(FOLDER / ("quick" if quick else "release"), cross_file, options, "win-amd64")


def wine(*arguments: str | Path) -> int:
    """Run Windows' Python in the tree, and return its exit status."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "CI"))}
    environment |= {"WINEPREFIX": str(FOLDER / "prefix"), "WINEDEBUG": "-all", "WINEPATH": f"Z:{PYTHON}/Library/bin"}
    # Wine's own C library lacks functions that NumPy needs. The other two would ask to download .NET and a browser.
    environment["WINEDLLOVERRIDES"] = "ucrtbase=n,b;mscoree=;mshtml="
    environment |= {"WEEBILL_TEST_CACHE": f"Z:{catalog.CACHE}", "LC_ALL": "C.UTF-8", "HF_HUB_OFFLINE": "1"}
    command = [builds.require("wine", "wine", "wine64"), PYTHON / "python.exe", *arguments]
    # Python finds no valid handles under Wine unless its streams are pipes.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:
        process.stdin.close()
        for line in process.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    return process.returncode


def install(made: Path) -> None:
    """Install a wheel with Windows' own pip, which refuses a wrong tag, and check what its modules depend on."""
    packages = PYTHON / "Lib" / "site-packages"
    stamp = packages / "packages.txt"
    if not stamp.exists() or stamp.read_text().split() != PACKAGES:
        pip = [sys.executable, "-m", "pip", "install", "--upgrade", "--only-binary=:all:", "--no-compile"]
        builds.run([*pip, "--platform=win_amd64", "--python-version=3.11", f"--target={packages}", *PACKAGES])
        (packages / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
        stamp.write_text("\n".join(PACKAGES))
    options = ["--isolated", "--quiet", "--no-index", "--no-deps", "--no-compile", "--no-warn-script-location"]
    if wine("-m", "pip", "install", *options, "--force-reinstall", f"Z:{made}") or wine("-m", "weebill", "info"):
        raise SetupError(f"{made.name} does not install and start under Wine")
    with zipfile.ZipFile(made) as archive:
        modules = [packages / name for name in archive.namelist() if name.endswith(".pyd")]
    for module in modules:
        needed = re.findall(r"DLL Name: (\S+)", builds.run([_program("objdump"), "-p", module]))
        if others := {name.lower() for name in needed} - LIBRARIES:
            raise SetupError(f"{module.name} needs {', '.join(others)}")


def test(*arguments: str) -> bool:
    return not wine("-m", "pytest", "-q", "-rfE", "-p", "tools.cross.selection", "-p", "no:cacheprovider", *arguments)


def main() -> int:
    parser = argparse.ArgumentParser("tools/test-windows", description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--full", action="store_true", help="all the tests whose packages Windows' Python has")
    options, extra = parser.parse_known_args()
    install(wheel(quick=not options.full))
    if options.full or extra:
        return not test("--whole=tests/", *extra)
    return not test(*emulation.SAMPLE, *[f"--whole={path}" for path in SYSTEM_TESTS])


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(str(error))
