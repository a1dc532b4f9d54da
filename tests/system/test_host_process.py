"""Weebill as a guest in someone else's process."""

import ctypes
import ctypes.util
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import weebill
from tests.support import need, normal
from tests.support.processes import PRELUDE, environment, python
from tools.models.catalog import DETECTOR

pytestmark = pytest.mark.native


@pytest.mark.posix
def test_import_and_a_run_leave_the_process_alone():
    printed = python(
        """
        import ctypes, os, signal, sys, warnings
        import numpy as np

        def state():
            variables, count = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ"), 0
            while variables[count]:
                count += 1
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            return variables[:count], handlers, np.geterr(), list(warnings.filters), sorted(os.listdir("/dev/fd"))

        def audit(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writes or event.startswith(("socket", "subprocess", "os.exec", "os.fork", "os.posix_spawn", "os.sys")):
                print(event, arguments)

        sys.dont_write_bytecode = True
        warnings.simplefilter("error")
        before = state()
        sys.addaudithook(audit)
        import weebill
        weebill.load(sys.argv[1], threads=2).run({"x": np.ones((1, 3, 960, 960))})
        assert state() == before
        """,
        DETECTOR,
        prelude="",
    )
    assert printed == ""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"), reason="the constants are for these")
@pytest.mark.parametrize("threads", [1, 2])
def test_the_callers_floating_point_flags_are_kept_and_do_not_count(rng, threads):
    libm, upward = ctypes.CDLL(ctypes.util.find_library("m")), 0x800 if platform.machine() == "x86_64" else 0x400000
    model, feed = weebill.load(DETECTOR, threads=threads), {"x": normal(rng, 1, 3, 960, 960)}
    want = model.run(feed)["text"]
    assert np.float32(1e-38) / np.float32(100) > 0
    assert libm.fesetround(upward) == 0
    try:
        got = model.run(feed)["text"]
        assert libm.fegetround() == upward and np.float32(1) + np.float32(1e-20) > 1
    finally:
        libm.fesetround(0)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("order", ["weebill, torch, sklearn.cluster", "sklearn.cluster, torch, weebill"])
@pytest.mark.slow
def test_beside_pytorch_and_scikit_learn(order):
    for module in "torch", "sklearn":
        importlib.util.find_spec(module) or need(module)
    python(
        """
        model, feed, threads = weebill.load(DETECTOR, threads=3), image(960, 960), torch.get_num_threads()
        want = model.run(feed)
        for _ in range(2):
            assert torch.ones(1 << 22).sum() == 1 << 22
            sklearn.cluster.KMeans(2, n_init=1, max_iter=2).fit(feed["x"].reshape(-1, 4)[:5000])
            assert same(model.run(feed), want)
        assert torch.get_num_threads() == threads
        torch.set_flush_denormal(True)
        flushes = np.float32(1e-38) / np.float32(100) == 0
        assert same(model.run(feed), want)
        assert flushes == (np.float32(1e-38) / np.float32(100) == 0)
        """,
        prelude=f"import {order}{PRELUDE}",
    )


HOST = """
#include <Python.h>
#include <pthread.h>

static void *run(void *code) {
    PyGILState_STATE state = PyGILState_Ensure();
    long failed = PyRun_SimpleString(code);
    PyGILState_Release(state);
    return (void *)failed;
}

/* Runs one script on the main thread, and another on a thread that Python did not start. */
int main(int count, char **scripts) {
    pthread_t thread;
    void *failed;
    Py_InitializeEx(0);
    if (PyRun_SimpleString(scripts[1])) return 1;
    Py_BEGIN_ALLOW_THREADS
    pthread_create(&thread, NULL, run, scripts[2]);
    pthread_join(thread, &failed);
    Py_END_ALLOW_THREADS
    return failed || Py_FinalizeEx();
}
"""


@pytest.mark.posix
def test_in_an_embedded_interpreter(tmp_path):
    config = sysconfig.get_config_vars()
    folders = [config["LIBDIR"], config["LIBPL"]]
    link = [*[f"-L{folder}" for folder in folders], f"-Wl,-rpath,{folders[0]}", f"-lpython{config['LDVERSION']}"]
    link += shlex.split(f"{config['LIBS']} {config['SYSLIBS']} {config['LINKFORSHARED']} -pthread")
    if not any(Path(folder).glob(f"libpython{config['LDVERSION']}.*") for folder in folders) or not shutil.which("cc"):
        pytest.skip("this Python cannot be embedded here")
    (tmp_path / "host.c").write_text(HOST)
    subprocess.run(["cc", "host.c", "-o", "host", f"-I{config['INCLUDEPY']}", *link], cwd=tmp_path, check=True)
    first = f"{PRELUDE}model = weebill.load(DETECTOR, threads=2); want = model.run(image(960, 960))"
    second = "print(same(model.run(image(960, 960)), want), weebill.concat([np.ones(2)] * 2).size)"
    variables = environment(PYTHONHOME=sys.base_prefix, PYTHONPATH=os.pathsep.join(sys.path))
    done = subprocess.run([tmp_path / "host", first, second], env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True 4\n", "")


@pytest.mark.posix
def test_from_a_read_only_install_without_a_home(tmp_path):
    shutil.copytree(Path(weebill.__file__).parent, tmp_path / "weebill", ignore=shutil.ignore_patterns("__pycache__"))
    paths = sorted([tmp_path, *tmp_path.rglob("*")])
    code = f"{PRELUDE}weebill.load(DETECTOR).run(image(64, 64)); print(weebill.__file__)"
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    for path in paths:
        path.chmod(0o555)
    try:
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=kept, capture_output=True, text=True)
    finally:
        for path in paths:
            path.chmod(0o755)
    assert (done.stdout, done.stderr) == (f"{tmp_path / 'weebill' / '__init__.py'}\n", "")
    # Modes do not hold root back, so Python may have written its bytecode.
    assert [path for path in sorted([tmp_path, *tmp_path.rglob("*")]) if "__pycache__" not in path.parts] == paths
