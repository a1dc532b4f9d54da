"""Builds Weebill for conda-forge's free-threaded Python, and runs the tests of concurrent calls there."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .builds import ROOT, WORK, SetupError, only_one, run

PREFIX = WORK / "roots" / "free-threaded"
PYTHON = PREFIX / "bin" / "python"
PACKAGES = ["numpy", "pillow", "pytest", "pytest-timeout", "meson-python", "ninja", "Cython>=3.2,<3.4"]
TESTS = [
    "tests/system/test_concurrency.py",
    "tests/engine/test_cancelling.py",
    "tests/engine/test_warm_calls.py",
    "tests/engine/test_state.py::test_states_share_a_model_between_threads",
    "tests/arrays/test_calls.py::test_threads_change_nothing_and_may_call_at_once",
]


def make_python() -> None:
    with only_one("root-free-threaded"):
        if not (PREFIX / "complete").exists():
            if not shutil.which("micromamba"):
                raise SetupError("micromamba is missing. It fetches the free-threaded Python from conda-forge")
            print("Fetching a free-threaded Python", flush=True)
            shutil.rmtree(PREFIX, ignore_errors=True)
            packages = ["python-freethreading=3.14", "pip"]
            run(["micromamba", "create", "-y", f"--prefix={PREFIX}", "-c", "conda-forge", *packages])
            run([PYTHON, "-m", "pip", "install", "--only-binary=:all:", "--no-compile", *PACKAGES])
            (PREFIX / "complete").touch()


def install(folder: Path) -> None:
    """Build in a folder of its own, as a user's `pip install` would, but with the glue compiled quickly."""
    print("Building for it", flush=True)
    settings = [f"-Cbuild-dir={folder}", "-Csetup-args=-Dglue_optimization=0"]
    environment = {"PATH": f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}", "CCACHE_BASEDIR": str(ROOT)}
    run([PYTHON, "-m", "pip", "install", "--no-build-isolation", "--no-deps", *settings, ROOT], environment)


def main() -> int:
    parser = argparse.ArgumentParser("tools/test-free-threaded", description=__doc__)
    parser.epilog = "Other arguments go to pytest, in place of those tests."
    _, extra = parser.parse_known_args()
    make_python()
    install(ROOT / "build" / "free-threaded")
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "PYTHON_GIL")}
    return subprocess.run([PYTHON, "-m", "pytest", "-q", *(extra or TESTS)], cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(str(error))
