"""`weebill stand-in`: a distribution that installers take for ONNX Runtime, and that imports Weebill."""

import argparse
import os
import re
import site
import sys
import sysconfig
from base64 import urlsafe_b64encode
from hashlib import sha256
from importlib.machinery import PathFinder
from importlib.metadata import Distribution, distributions
from importlib.util import cache_from_source
from pathlib import Path

from .. import ort
from ..errors import InputError, printable
from ..system.atomic import replacing

INSTALLER = "weebill"
MODULE = '''"""Weebill's stand-in for ONNX Runtime. `weebill stand-in remove` takes it away."""

__import__("weebill.ort").ort.install(version="{version}")
'''
METADATA = """Metadata-Version: 2.1
Name: onnxruntime
Version: {version}
Summary: Weebill's stand-in for ONNX Runtime
"""
WHEEL = "Wheel-Version: 1.0\nGenerator: weebill\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    install = actions.add_parser("install", help="make `import onnxruntime` give Weebill in this environment")
    explanation = "the version to report, for an app that pins one (default: %(default)s)"
    install.add_argument("--version", default=ort.__version__, help=explanation)
    actions.add_parser("remove", help="undo that, as `pip uninstall onnxruntime` does")


def main(options: argparse.Namespace) -> None:
    # Under `weebill exec`, the path also holds the stand-in that is not installed.
    path = [folder for folder in sys.path if os.path.abspath(folder) != ort._PATH]
    found = list(distributions(name="onnxruntime", path=path))
    ours = [each for each in found if (each.read_text("INSTALLER") or "").strip() == INSTALLER]
    if options.action == "remove":
        for each in ours:
            _remove(each)
        print("The stand-in is removed." if ours else "The stand-in is not installed, so nothing was removed.")
        return
    if not re.fullmatch(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){1,3}", options.version):
        raise InputError(f'--version takes a version such as {ort.__version__}, not "{printable(options.version)}"')
    _check_absent(path, [each for each in found if each not in ours], ours)
    folder = _site_packages()
    for each in ours:
        if Path(str(each.locate_file(""))) == folder:
            _remove(each)
    _install(folder, options.version)
    print(f"`import onnxruntime` now gives Weebill, as version {options.version}, in {folder}")


def _check_absent(path: list[str], others: list[Distribution], ours: list[Distribution]) -> None:
    """The real module also comes under other names, such as onnxruntime-gpu, so the import path is searched too."""
    spec = PathFinder.find_spec("onnxruntime", path)
    own_files = [str(each.locate_file("onnxruntime.py")) for each in ours]
    if spec and spec.origin and spec.origin not in own_files:
        place = spec.origin
    elif others:
        place = str(others[0].locate_file(""))
    else:
        return
    raise InputError(f"ONNX Runtime itself is installed ({place}): uninstall it first, or use `weebill exec`")


def _site_packages() -> Path:
    """Return the environment's site-packages, or the user's if Weebill itself was installed there."""
    user = Path(site.getusersitepackages())
    return user if Path(__file__).is_relative_to(user) else Path(sysconfig.get_path("purelib"))


def _install(folder: Path, version: str) -> None:
    info = f"onnxruntime-{version}.dist-info"
    files = {
        f"{info}/INSTALLER": f"{INSTALLER}\n",
        f"{info}/METADATA": METADATA.format(version=version),
        f"{info}/WHEEL": WHEEL,
        f"{info}/REQUESTED": "",
        "onnxruntime.py": MODULE.format(version=version),
    }
    record = [f"{name},sha256={_digest(text)},{len(text)}\n" for name, text in files.items()]
    (folder / info).mkdir(parents=True, exist_ok=True)
    # The record comes first, so that an installation that is cut short can be removed.
    for name, text in {f"{info}/RECORD": "".join([*record, f"{info}/RECORD,,\n"]), **files}.items():
        with replacing(folder / name) as file:
            file.write(text.encode())


def _digest(text: str) -> str:
    return urlsafe_b64encode(sha256(text.encode()).digest()).decode().rstrip("=")


def _remove(distribution: Distribution) -> None:
    folder = Path(str(distribution.locate_file("")))
    info = folder / f"onnxruntime-{distribution.version}.dist-info"
    for file in (folder / "onnxruntime.py", Path(cache_from_source(folder / "onnxruntime.py")), *info.iterdir()):
        file.unlink(missing_ok=True)
    info.rmdir()
