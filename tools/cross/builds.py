"""Debian's Python and NumPy for each architecture, unpacked beside the tree, and wheels built for them.

Everything is kept in `build/cross/`, and made again only when it is missing or its sources have changed.
"""

import compileall
import fcntl
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build" / "cross"
MIRROR = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")
KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
ROOT_PACKAGES = ["python3", "libpython3-dev", "libgomp1", "python3-numpy"]


class Architecture(NamedTuple):
    """One architecture, by each of its names."""

    name: str
    debian: str
    triple: str
    family: str
    """As Meson and QEMU have it."""
    machine: str
    """As wheels have it."""
    oldest_cpu: str

    @property
    def root(self) -> Path:
        return WORK / "roots" / self.name

    def program(self, name: str) -> str:
        """The path of a program in this architecture's toolchain, which is installed if need be."""
        return require(
            f"{self.triple}-{name}", f"gcc-{self.triple.replace('_', '-')}", f"libc6-dev-{self.debian}-cross"
        )


X86_64 = Architecture("x86_64", "amd64", "x86_64-linux-gnu", "x86_64", "x86_64", "IvyBridge")
AARCH64 = Architecture("aarch64", "arm64", "aarch64-linux-gnu", "aarch64", "aarch64", "cortex-a53")
ARMV7 = Architecture("armv7", "armhf", "arm-linux-gnueabihf", "arm", "armv7l", "cortex-a7")
ARCHITECTURES = {architecture.name: architecture for architecture in (X86_64, AARCH64, ARMV7)}
HOST = ARCHITECTURES.get(platform.machine())


class SetupError(Exception):
    """A tool is missing, or a command failed."""


def run(command: Sequence[str | Path], environment: Mapping[str, str] | None = None, folder: Path | None = None) -> str:
    """Return what a command prints. Its other output shows only if it fails."""
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, **(environment or {})}, capture_output=True, text=True
    )
    if done.returncode:
        raise SetupError(f"{shlex.join(map(str, command))} failed:\n{done.stdout[-6000:]}{done.stderr[-6000:]}")
    return done.stdout


@contextmanager
def only_one(name: str) -> Iterator[None]:
    """Keep other threads and processes out of a piece of work."""
    WORK.mkdir(parents=True, exist_ok=True)
    with open(WORK / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def require(program: str, *packages: str) -> str:
    """Return a program's path. If it is missing, root installs its Debian packages, and other users are told to."""
    return _provide(program, lambda: shutil.which(program), packages)


def require_header(name: str, *packages: str) -> str:
    return _provide(name, lambda: next(map(str, Path("/usr/include").glob(name)), None), packages)


def _provide(name: str, find: Callable[[], str | None], packages: Sequence[str]) -> str:
    with only_one("apt"):
        if not (find() or os.geteuid()) and shutil.which("apt-get"):
            print("Installing", *packages, flush=True)
            subprocess.run(["apt-get", "update"], capture_output=True)  # An unrelated source may be out of reach.
            run(
                ["apt-get", "install", "-y", "--no-install-recommends", *packages],
                {"DEBIAN_FRONTEND": "noninteractive"},
            )
    if not (path := find()):
        raise SetupError(f"{name} is missing. On Debian: sudo apt-get install {' '.join(packages)}")
    return path


@contextmanager
def own_apt(apt: Path, architecture: Architecture, kind: str) -> Iterator[list[str]]:
    """An `apt-get` for this Debian release with a state of its own in a folder, so that the host is left alone."""
    release = platform.freedesktop_os_release()
    if release["ID"] != "debian":
        raise SetupError(f"cross builds need Debian 12 or later, perhaps in a container, not {release['NAME']}")
    for folder in ("lists/partial", "archives/partial", "sources"):
        (apt / folder).mkdir(parents=True)
    (apt / "status").touch()
    source = f"{kind} [signed-by={KEYS}] {MIRROR} {release['VERSION_CODENAME']} main\n"
    (apt / "sources" / "debian.list").write_text(source)
    settings = {
        "APT::Architecture": architecture.debian,
        "APT::Architectures": architecture.debian,
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "Dir::State": apt,
        "Dir::State::status": apt / "status",
        "Dir::Cache": apt,
        "Dir::Etc::SourceList": os.devnull,
        "Dir::Etc::SourceParts": apt / "sources",
    }
    # A file of settings, so that the host's hooks, which act on the host's own state, can be cleared.
    hooks = "#clear APT::Update;\n#clear DPkg;\n"
    (apt / "settings").write_text(hooks + "".join(f'{name} "{value}";\n' for name, value in settings.items()))
    apt_get = ["apt-get", "-c", str(apt / "settings")]
    run([*apt_get, "update", "--error-on=any"])
    yield apt_get
    shutil.rmtree(apt)


def make_root(architecture: Architecture) -> Path:
    """Unpack the packages of this Debian release."""
    root = architecture.root
    with only_one(f"root-{architecture.name}"):
        if (root / "complete").exists():
            return root
        print(f"Fetching Debian's Python and NumPy for {architecture.name}", flush=True)
        shutil.rmtree(root, ignore_errors=True)
        with own_apt(root / "apt", architecture, "deb") as apt_get:
            run([*apt_get, "install", "-y", "--download-only", "--no-install-recommends", *ROOT_PACKAGES])
            for package in sorted(root.glob("apt/archives/*.deb")):
                run(["dpkg", "-x", package, root])
        _settle(root)
        (root / "complete").touch()
    return root


def _settle(root: Path) -> None:
    """Do what installing would have done, and keep links from leading out to the host's files."""
    for link in root.rglob("*"):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(root / target.relative_to("/"))
    for name in ("lib", "lib64"):
        if not (root / name).exists():
            (root / name).symlink_to(f"usr/{name}")
    # Compiling is ten times quicker here than under emulation, where the two Pythons are of one version.
    own = root / f"usr/lib/python3.{sys.version_info.minor}"
    for folder in (own, root / "usr/lib/python3") if own.exists() else ():
        compileall.compile_dir(folder, quiet=2, rx=re.compile("/(tests?|distutils|f2py|lib2to3|pydoc_data)/"))


def write_script(path: Path, command: Sequence[str | Path]) -> Path:
    """Write a script that runs a command with the script's arguments added."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
    return path


def make_python(architecture: Architecture, cpu: str | None, script: Path) -> Path:
    """Write a script that runs the root's Python on an emulated CPU, or for None on the host's own.

    That Python takes the script for `sys.executable`, so its subprocesses run in the same way.
    """
    root = make_root(architecture)
    folders = [f"lib/{architecture.triple}", *[f"usr/lib/{architecture.triple}/{x}" for x in ("", "blas", "lapack")]]
    libraries = ":".join(str(root / folder) for folder in folders)
    command: list[str | Path] = ["env", f"PYTHONHOME={root}/usr", "PYTHONNOUSERSITE=1"]
    if cpu:
        command += [require(f"qemu-{architecture.family}", "qemu-user"), "-cpu", cpu]
    # The root's own loader, so that no variable sends the host's programs to the root's libraries.
    loader = next((root / "lib" / architecture.triple).glob("ld-linux*"))
    return write_script(
        script, [*command, loader, "--library-path", libraries, "--argv0", script, root / "usr/bin/python3"]
    )


def lend(modules: Sequence[str], folder: Path) -> Path:
    """Fill a folder with links to packages of this Python, for another to import."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for module in modules:
        spec = importlib.util.find_spec(module)
        if spec is None or spec.origin is None:
            raise SetupError(f"{module} is not installed for {sys.executable}")
        path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        (folder / path.name).symlink_to(path)
    return folder


def cached(compiler: list[str]) -> list[str]:
    return ["ccache", *compiler] if shutil.which("ccache") else compiler


def build_wheel(folder: Path, cross_file: str, options: Sequence[str], platform_tag: str, **variables: str) -> Path:
    """Build the tree in a folder of its own, by the text of a Meson cross file, compiling only what has changed."""
    path = folder / "cross.ini"
    folder.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != cross_file:
        shutil.rmtree(folder / "meson", ignore_errors=True)  # Meson reads the file only once.
        path.write_text(cross_file)
    shutil.rmtree(folder / "wheel", ignore_errors=True)
    settings = [f"build-dir={folder / 'meson'}", *[f"setup-args={each}" for each in (f"--cross-file={path}", *options)]]
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
    command += [f"--outdir={folder / 'wheel'}", *[f"-C{setting}" for setting in settings], str(ROOT)]
    environment = {
        "CCACHE_BASEDIR": str(ROOT),  # With paths relative to the tree, ccache serves every copy of it.
        "CYTHON_FOR_BUILD": os.environ.get("CYTHON", "cython"),
        "_PYTHON_HOST_PLATFORM": platform_tag,
    }
    run(command, environment | variables)
    return next((folder / "wheel").glob("*.whl"))


def conda_python(subdir: str, root: Path, *options: str) -> Path:
    """Unpack conda-forge's Python 3.11 for another system, such as "win-64"."""
    with only_one(f"root-{subdir}"):
        if not (root / "conda-meta/complete").exists():
            if not shutil.which("micromamba"):
                raise SetupError(f"micromamba is missing. It fetches Python for {subdir} from conda-forge")
            print(f"Fetching Python for {subdir}", flush=True)
            shutil.rmtree(root, ignore_errors=True)
            command = ["micromamba", "create", "-y", f"--platform={subdir}", f"--prefix={root}", "-c", "conda-forge"]
            run([*command, *options, "python=3.11"])
            (root / "conda-meta/complete").touch()
    return root


class Build(NamedTuple):
    """One way to compile the tree."""

    name: str
    architecture: Architecture
    clang: bool = False
    options: tuple[str, ...] = ()
    """For Meson."""
    musl: bool = False

    @property
    def folder(self) -> Path:
        return WORK / self.name

    @property
    def quick(self) -> "Build":
        """The same microkernels, with the rest of the C unoptimised."""
        return self._replace(name=f"{self.name}-quick", options=(*self.options, "-Dglue_optimization=0"))

    def wheel(self) -> Path:
        """Build a wheel, compiling only what has changed."""
        with only_one(self.name):
            return build_wheel(self.folder, self._cross_file(), self.options, f"linux-{self.architecture.machine}")

    def unpack(self) -> Path:
        """Build, and return a folder from which `weebill` can be imported."""
        wheel, site = self.wheel(), self.folder / "site"
        shutil.rmtree(site, ignore_errors=True)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
        compileall.compile_dir(site, quiet=2)
        return site

    def _cross_file(self) -> str:
        architecture = self.architecture
        cpu = None if architecture == HOST else architecture.oldest_cpu
        python = make_python(architecture, cpu, self.folder / "python")
        headers = next(architecture.root.glob("usr/include/python3.*"))
        compiler = [architecture.program("gcc")]
        if self.clang:
            compiler = [require("clang", "clang", "libomp-dev"), f"--target={architecture.triple}"]
        if self.musl:
            compiler = [require("musl-gcc", "musl-tools")]
        # Debian's pyconfig.h includes the architecture's own from /usr/include.
        includes = [f"-I{headers}", f"-idirafter{headers.parent}"]
        return f"""
[binaries]
c = {cached(compiler)}
ar = '{architecture.program("ar")}'
strip = '{architecture.program("strip")}'
python = '{python}'

[built-in options]
c_args = {includes}

[properties]
needs_exe_wrapper = true

[host_machine]
system = 'linux'
cpu_family = '{architecture.family}'
cpu = '{architecture.machine}'
endian = 'little'
"""
