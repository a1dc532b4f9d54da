"""Weebill as a user gets it: built from the sdist or a git URL, and run outside the checkout with NumPy alone."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest

import weebill
from tests.support import assert_close, need
from tools.cross import builds, emulation
from tools.models import catalog

need("build")
need("mesonpy")
if not shutil.which("git") and not os.environ.get("CI"):
    pytest.skip("git is not installed", allow_module_level=True)

pytestmark = pytest.mark.slow

# The same folder as the tools build in, so that ccache knows the files again.
BUILD = "build-dir=build/venv"


def call(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH" and not name.startswith("GIT_")}
    env["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), env["PATH"]])
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def must(*command, cwd):
    done = call(*command, cwd=cwd)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, changes included, as a new repository."""
    folder = tmp_path_factory.mktemp("packaging") / "weebill"
    shutil.copytree(catalog.ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "dist"))
    must("git", "init", "-q", cwd=folder)
    must("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    must("git", *identity, "commit", "-qm", "Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    """`build` makes the sdist, and then the wheel from that."""
    must(sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check", f"-C{BUILD}", cwd=repository)
    return next((repository / "dist").glob("*.whl"))


def assert_runs_with_numpy_alone(wheel, folder):
    must(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    python, command = folder / "venv/bin/python", folder / "venv/bin/weebill"
    site = Path(must(python, "-c", "import site; print(site.getsitepackages()[0])", cwd=folder).strip())
    for part in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / part.name).symlink_to(part)
    must(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel, cwd=folder)

    feed = catalog.feed("detector", (1, 3, 64, 96))
    np.save(folder / "x.npy", feed["x"])
    must(command, "run", catalog.DETECTOR, "--input", "x=x.npy", "--output", "y.npy", cwd=folder)
    assert_close(np.load(folder / "y.npy"), weebill.load(catalog.DETECTOR).run(feed)["text"])
    refused = call(
        command, "run", catalog.DETECTOR, "--input", catalog.ROOT / "tools" / "models" / "sample.png", cwd=folder
    )
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "Pillow" in refused.stderr
    return command


def test_the_wheel_from_the_sdist(wheel, tmp_path):
    command = assert_runs_with_numpy_alone(wheel, tmp_path)
    # pip takes the stand-in for onnxruntime, so it needs no index to install an app that asks for that.
    pip = Path(need("pip").__file__).parent
    out = must(command, "exec", pip / "__pip-runner__.py", "install", "--no-index", "onnxruntime>=1.7", cwd=tmp_path)
    assert "already satisfied" in out


def test_what_the_wheel_holds(wheel):
    with zipfile.ZipFile(wheel) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        metadata = archive.read(f"weebill-{weebill.__version__}.dist-info/METADATA").decode()
    assert sum(sizes.values()) <= 5_000_000
    assert "-abi3-" in wheel.name
    assert "weebill/py.typed" in sizes
    assert not [name for name in sizes if name.endswith((".pyc", ".c", ".h", ".a")) or not name.startswith("weebill")]
    required = [line for line in metadata.splitlines() if line.startswith("Requires-Dist") and "extra" not in line]
    assert required == ["Requires-Dist: numpy>=1.24"]


@pytest.mark.full
def test_a_git_url(repository, tmp_path):
    # With ccache, the usual flags are the quickest.
    settings = [BUILD] if shutil.which("ccache") else ["setup-args=-Doptimization=0"]
    options = ["--no-deps", "--no-build-isolation", "--no-cache-dir", *(f"--config-settings={s}" for s in settings)]
    must(sys.executable, "-m", "pip", "wheel", *options, f"git+{repository.as_uri()}", cwd=tmp_path)
    assert_runs_with_numpy_alone(next(tmp_path.glob("*.whl")), tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("package", ["python", "python-freethreading"])
def test_pip_installs_on_the_newest_python(package, repository, tmp_path):
    """With the newest NumPy and build tools too."""
    if not shutil.which("micromamba") and not os.environ.get("CI"):
        pytest.skip("micromamba, which fetches that Python, is not installed")
    must("micromamba", "create", "-y", "-p", tmp_path / "env", "-c", "conda-forge", package, "pip", cwd=tmp_path)
    python = tmp_path / "env/bin/python"
    must(python, "-m", "pip", "install", f"-C{BUILD}", "-Csetup-args=-Dglue_optimization=0", ".", cwd=repository)
    shutil.rmtree(repository / "build")

    path = builds.lend(emulation.PYTEST, tmp_path / "pytest")
    tests = [python, "-m", "pytest", "-q", "-p", "tools.cross.selection", "-p", "no:cacheprovider"]
    must("env", "-u", "CI", f"PYTHONPATH={path}", *tests, *emulation.SAMPLE, cwd=catalog.ROOT)
