"""`weebill stand-in`, in a new environment that has Weebill, NumPy and pip, and no ONNX Runtime."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support import need
from tools.cross.builds import lend

pytestmark = [pytest.mark.native, pytest.mark.skipif(sys.platform == "win32", reason="it makes symbolic links")]
SHOW = "import onnxruntime as o, importlib.metadata as m; print(o.__name__, o.__version__, m.version('onnxruntime'))"


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.packages = folder, Path(sysconfig.get_path("purelib", vars={"base": folder}))
        (self.packages / "lent.pth").write_text(str(lend(["weebill", "numpy", "pip"], folder / "lent")))

    def run(self, *command):
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PIP_"))}
        return subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)

    def python(self, *arguments):
        return self.run(self.folder / "bin/python", *arguments)

    def must(self, *arguments):
        done = self.python(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def app(self, version, requirement):
        """Write a wheel that requires this, and return the options with which an installer finds only such wheels."""
        with zipfile.ZipFile(self.folder / f"app-{version}-py3-none-any.whl", "w") as wheel:
            info = f"app-{version}.dist-info"
            metadata = f"Metadata-Version: 2.1\nName: app\nVersion: {version}\nRequires-Dist: {requirement}\n"
            wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        return "--no-index", f"--find-links={self.folder}", "app"


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.mark.slow
def test_pip_installs_upgrades_checks_and_uninstalls(environment):
    environment.must("-m", "weebill", "stand-in", "install")
    assert environment.must("-c", SHOW) == "weebill.ort 1.32.0 1.32.0\n"
    environment.must("-m", "pip", "install", *environment.app("1", "onnxruntime>=1.16"))
    assert "app-2" in environment.must("-m", "pip", "install", "--upgrade", *environment.app("2", "onnxruntime<2"))
    environment.must("-m", "pip", "check")
    environment.must("-m", "pip", "uninstall", "-y", "onnxruntime")
    assert not list(environment.packages.rglob("onnxruntime*"))


def test_uv_takes_a_pinned_version(environment):
    uv = need("uv").find_uv_bin(), "--offline", "--no-cache", "--no-config", "pip"
    target = f"--python={environment.folder / 'bin/python'}"
    environment.must("-m", "weebill", "stand-in", "install")
    assert environment.run(*uv, "install", target, *environment.app("1", "onnxruntime==1.17.3")).returncode != 0
    environment.must("-m", "weebill", "stand-in", "install", "--version", "1.17.3")
    for arguments in ["install", "--upgrade", *environment.app("1", "onnxruntime==1.17.3")], ["check"]:
        done = environment.run(*uv, *arguments, target)
        assert done.returncode == 0, done.stderr
    assert environment.must("-c", SHOW) == "weebill.ort 1.17.3 1.17.3\n"
    environment.must("-m", "weebill", "stand-in", "remove")
    assert not list(environment.packages.rglob("onnxruntime*"))


@pytest.mark.parametrize("file", ["onnxruntime/__init__.py", "onnxruntime-1.20.0.dist-info/METADATA"])
def test_the_real_package_is_left_alone(environment, file):
    real, text = environment.packages / file, "Name: onnxruntime\nVersion: 1.20.0\n"
    real.parent.mkdir()
    real.write_text(text)
    done = environment.python("-m", "weebill", "stand-in", "install")
    assert done.returncode == 1 and "ONNX Runtime itself is installed" in done.stderr
    assert "nothing was removed" in environment.must("-m", "weebill", "stand-in", "remove")
    assert real.read_text() == text and len(list(environment.packages.glob("onnxruntime*"))) == 1


@pytest.mark.parametrize("version", ["", "latest", '1.2"', "1.2/../x"])
def test_a_bad_version(weebill, version):
    assert "such as 1.32.0" in weebill.refuses("stand-in install --version", version)
