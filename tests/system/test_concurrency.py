"""Threads, fork, Ctrl-C and idle workers."""

import os
import sys
import sysconfig
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weebill
from tests.support import build, node, normal, typed
from tests.support.fetching import model_path
from tests.support.processes import python
from tools.models.catalog import DETECTOR

pytestmark = pytest.mark.native
linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def uses_libgomp():
    if sys.platform != "linux" or not os.path.exists("/proc/self/maps"):
        return False
    with open(weebill._kernels.stream.__file__, "rb") as file:
        return b"libgomp" in file.read()


gcc = pytest.mark.skipif(not uses_libgomp(), reason="it is about libgomp")

FORKED = '''
        import signal, traceback, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        def forked(function):
            """Call it in a child, and return a function that waits for that to succeed."""
            if pid := os.fork():
                return lambda: os.waitpid(pid, 0)[1] == 0 or sys.exit("the child failed")
            signal.alarm(200)
            try:
                assert function()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
'''


@pytest.mark.parametrize("clones", [False, True])
def test_many_threads_on_a_cold_model(rng, clones):
    feeds = [{"x": normal(rng, 1, 3, 32 * height, 96)} for height in range(1, 7)]
    wanted = [weebill.load(DETECTOR).run(feed)["text"] for feed in feeds]
    model = weebill.load(DETECTOR, threads=2, cache_bytes=60_000)

    def work(seed):
        own = model.clone() if clones else model
        for index in np.random.default_rng(seed).integers(7, size=30):
            if index == 6:
                own.trim()
            else:
                np.testing.assert_array_equal(own.run(feeds[index])["text"], wanted[index])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="tools/test-free-threaded runs it")
def test_a_free_threaded_python_keeps_its_gil_off():
    code = """
        import importlib, pathlib
        for stub in pathlib.Path(weebill.__file__).parent.glob("_kernels/*.pyi"):
            importlib.import_module(f"weebill._kernels.{stub.stem}")
        weebill.load(DETECTOR).run(image(32, 32))
        print(sys._is_gil_enabled())
    """
    assert python(code, PYTHON_GIL=None) == "False\n"


def test_threads_race_for_all_that_models_share(rng):
    """Clones pack the same weights, arenas change hands, and one thread frees what another has made."""
    weights = {f"w{i}": normal(rng, 64, 64) / 8 for i in range(8)}
    feed = {"x0": normal(rng, 100, 64)}
    source = typed(build([node("MatMul", [f"x{i}", f"w{i}"], f"x{i + 1}") for i in range(8)], feed, "x8", weights))
    alone = weebill.load(source, threads=1)
    wanted, packed = alone.run(feed)["x8"], weebill.quantize_rowwise(feed["x0"])
    start, outputs = threading.Barrier(4, timeout=60), deque(maxlen=3)

    def work(model):
        start.wait()
        for turn in range(20):
            outputs.append(y := model.run(feed)["x8"])
            np.testing.assert_array_equal(y, wanted)
            np.testing.assert_array_equal(weebill.quantize_rowwise(feed["x0"]), packed)
            if turn % 7 == 6:
                model.trim()

    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            model = weebill.load(source, threads=1)
            list(pool.map(work, [model.clone() for _ in range(4)]))
            assert model._engine.weights.nbytes == alone._engine.weights.nbytes


def model_that_calls(name, function):
    weebill.register_op(name, lambda x: (function(), x)[1], domain="test")
    return weebill.load(build([node(f"test.{name}", "x", "y")], {"x": np.ones(1, np.float32)}, "y"))


def test_clones_run_at_once_and_one_model_takes_turns():
    barrier = threading.Barrier(2)
    model = model_that_calls("Meet", lambda: barrier.wait(patience))
    with ThreadPoolExecutor(2) as pool:
        patience = 100
        list(pool.map(lambda own: own.run({"x": [1]}), [model, model.clone()]))
        patience = 0.2
        with pytest.raises(threading.BrokenBarrierError):
            list(pool.map(lambda own: own.run({"x": [1]}), [model, model]))


def test_a_call_from_inside_a_run_is_refused():
    model = model_that_calls("Reenter", lambda: model.run({"x": [1]}))
    with pytest.raises(weebill.InputError, match="inside its own run"):
        model.run({"x": [1]})


@pytest.mark.posix
def test_both_sides_of_a_fork_run():
    python(
        FORKED
        + """
        model, feed = weebill.load(DETECTOR, threads=2), image(960, 960)
        want = model.run(feed)
        def runs():
            return all(same(own.run(feed), want) for own in (model, weebill.load(DETECTOR, threads=3), model))
        def child():
            assert runs()
            if sys.platform == "linux":
                assert len(os.listdir("/proc/self/task")) > 1
            wait = forked(runs)
            return runs() and wait()
        wait = forked(child)
        assert runs() and wait()
        """
    )


@pytest.mark.posix
@pytest.mark.parametrize("cache_bytes", [0, 1 << 20], ids=["planning", "warm"])
def test_a_fork_while_another_thread_is_running(cache_bytes):
    python(
        FORKED
        + """
        model, feed = weebill.load(DETECTOR, threads=2, cache_bytes=int(sys.argv[1])), image(640, 640)
        want, stop, results = model.run(feed), False, []
        def work():
            while not stop:
                results.append(same(model.run(feed), want))
        other = threading.Thread(target=work, daemon=True)
        other.start()
        for _ in range(4):
            while not model._engine.running:
                time.sleep(0.001)
            forked(lambda: same(model.run(feed), want))()
        stop = True
        other.join()
        assert results and all(results)
        """,
        cache_bytes,
    )


@pytest.mark.posix
@pytest.mark.parametrize("disk", ["slow", "stalled"])
@pytest.mark.parametrize("work", ["load", "run"])
def test_a_fork_while_another_thread_imports_on_need(work, disk):
    python(
        FORKED
        + """
        from importlib.machinery import SourceFileLoader
        from tests.support import build, node
        from weebill.system import fork
        source, feed = build([node("Identity", "x", "y")], {"x": (object, (1,))}, "y"), {"x": ["text"]}
        model = weebill.load(source) if sys.argv[1] == "run" else None
        sys.modules.pop("weebill.engine.objects", None)
        reading, may_go_on, get_code = threading.Event(), threading.Event(), SourceFileLoader.get_code
        def get_code_slowly(loader, name):
            if threading.current_thread() is other and not reading.is_set():
                reading.set()
                may_go_on.wait(0.2 if sys.argv[2] == "slow" else None)
            return get_code(loader, name)
        SourceFileLoader.get_code = get_code_slowly
        if sys.argv[2] == "stalled":
            fork.PATIENCE_SECONDS = 0.05
        def runs():
            return (model or weebill.load(source)).run(feed)["y"].tolist() == ["text"]
        other = threading.Thread(target=runs)
        other.start()
        assert reading.wait(60)
        wait = forked(runs)
        may_go_on.set()
        wait()
        """,
        work,
        disk,
    )


@pytest.mark.posix
@gcc
def test_a_fork_after_another_library_has_used_openmp():
    """Weebill is first imported in the child, so it has not seen the fork."""
    python(
        "import ctypes, os, sys"
        + FORKED.replace("\n        ", "\n")
        + f"""
gomp, body = ctypes.CDLL("libgomp.so.1"), ctypes.CDLL(None).getpid
gomp.GOMP_parallel(body, None, 2, 0)
def child():
    import numpy, weebill
    return weebill.load({str(DETECTOR)!r}, threads=2).run({{"x": numpy.ones((1, 3, 960, 960))}})
forked(child)()
""",
        prelude="",
    )


@pytest.mark.posix
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_process_pools(method):
    python(
        """
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        model, feeds = weebill.load(DETECTOR, threads=2), [image(960, 960), image(64, 96)]
        wanted = [model.run(feed) for feed in feeds]
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            assert all(map(same, pool.map(model.run, feeds), wanted))
        """,
        method,
    )


@pytest.mark.posix
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("work", ["many steps", "one step", "a loop"])
def test_ctrl_c_stops_a_long_run(work, threads):
    """Each would take many seconds. The signal comes after 0.2 s of CPU time, which a busy machine cannot distort."""
    python(
        """
        import signal
        from tests.support import build, graph, node
        x = np.ones((2, 2), np.float32)
        if sys.argv[1] == "many steps":
            size, nodes = 1000, [node("MatMul", [f"x{i}", "x0"], f"x{i + 1}") for i in range(2000)]
        elif sys.argv[1] == "one step":
            size, nodes = 6000, [node("MatMul", "x0 x0", "x1")]
        else:
            step = [node("MatMul", "a x0", "b")]
            body = graph(step, {"i": (np.int64, ()), "on": (bool, ()), "a": x}, "on b")
            size, nodes = 200, [node("Loop", ["trips", "", "x0"], "x1", body=body)]
        model = weebill.load(build(nodes, {"x0": x}, nodes[-1].outputs, {"trips": 300_000}), threads=int(sys.argv[2]))
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        large = np.eye(size, dtype=np.float32)
        for _ in range(2):  # the second time, it is certainly past planning
            start = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, 0.2)
            try:
                model.run({"x0": large})
                sys.exit("it ran to its end")
            except KeyboardInterrupt:
                assert time.process_time() - start < 1.5, time.process_time() - start
        if sys.argv[1] != "a loop":
            assert next(iter(model.run({"x0": np.eye(2)}).values())).tolist() == [[1, 0], [0, 1]]
        """,
        work,
        threads,
    )


@pytest.mark.posix
def test_a_model_works_after_ctrl_c_at_any_moment():
    python("""
        import signal
        model, feeds = weebill.load(DETECTOR, cache_bytes=50_000), [image(32 * n, 64) for n in range(1, 6)]
        wanted = [weebill.load(DETECTOR).run(feed) for feed in feeds]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for turn, delay in enumerate(np.random.default_rng(0).uniform(1e-5, 3e-3, 300)):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    for feed in feeds:
                        model.run(feed)
            except KeyboardInterrupt:
                assert same(model.run(feeds[turn % 5]), wanted[turn % 5])
    """)


def spin_of_an_empty_region():
    """libgomp counts its spin in PAUSE instructions, whose length depends on the CPU."""
    return float(
        python("""
            import ctypes
            libgomp, libc, spins = ctypes.CDLL("libgomp.so.1"), ctypes.CDLL(None), []
            for _ in range(3):
                libgomp.GOMP_parallel(libc.getpid, None, 2, 0)
                start = time.process_time()
                time.sleep(0.25)
                spins.append(time.process_time() - start)
            print(min(spins))
        """)
    )


@pytest.mark.posix
@gcc
def test_workers_go_to_sleep():
    """They spin for no longer than libgomp does by itself, which depends on the CPU."""
    python(
        """
        model, feed = weebill.load(DETECTOR, threads=2), image(960, 960)
        spins = []
        for _ in range(3):
            model.run(feed)
            start = time.process_time()
            time.sleep(0.25)
            spins.append(time.process_time() - start)
        assert len(os.listdir("/proc/self/task")) > 1
        assert min(spins) < max(0.015, 1.15 * float(sys.argv[1])), spins
        time.sleep(0.25)
        start = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - start < 0.001
        """,
        spin_of_an_empty_region(),
    )


@pytest.mark.posix
@gcc
def test_sparse_calls_of_a_small_model_cost_little():
    python(
        """
        model, feed = weebill.load(sys.argv[1], threads=2), image(48, 192)
        model.run(feed)
        start = time.process_time()
        for _ in range(6):
            time.sleep(1 / 6)
            model.run(feed)
        assert time.process_time() - start < 0.05
        assert len(os.listdir("/proc/self/task")) == 1
        """,
        model_path("cls"),
    )


@pytest.mark.posix
@gcc
def test_a_worker_without_a_core_of_its_own_does_not_slow_small_runs():
    python("""
        model, alone, feed = weebill.load(DETECTOR, threads=2), weebill.load(DETECTOR, threads=1), image(96, 96)
        model.run(image(960, 960))
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), {min(os.sched_getaffinity(0))})
        def seconds(model):
            start = time.process_time()
            for _ in range(1000):
                model.run(feed)
            return time.process_time() - start
        times = seconds(alone), seconds(model)
        assert times[1] < 4 * times[0], times
    """)


@linux
def test_many_callers_of_one_model_share_its_workers():
    python("""
        model, feed = weebill.load(DETECTOR, threads=4), image(960, 960)
        want, results, barrier = weebill.load(DETECTOR, threads=1).run(feed), [], threading.Barrier(17)
        def call():
            results.append(same(model.run(feed), want))
            barrier.wait()
            barrier.wait()
        for _ in range(16):
            threading.Thread(target=call, daemon=True).start()
        barrier.wait()
        workers = len(os.listdir("/proc/self/task")) - 17
        barrier.wait()
        assert results == [True] * 16
        assert 0 < workers <= 3, workers
    """)


@pytest.mark.posix
@gcc
@pytest.mark.skipif(sys.platform == "linux" and len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
@pytest.mark.parametrize("binding", [None, "true"])
def test_the_workers_of_a_placed_caller_run_where_they_should(binding):
    """On the caller's own CPUs; or, if OpenMP binds its threads, beside the caller's."""
    python(
        """
        model, feed, masks = weebill.load(DETECTOR, threads=2), image(960, 960), []
        callers = []
        def call(mask):
            os.sched_setaffinity(0, mask)
            callers.append(threading.get_native_id())
            model.run(feed)
            workers = set(map(int, os.listdir("/proc/self/task"))) - {os.getpid(), *callers}
            masks.append([os.sched_getaffinity(worker) for worker in workers])
        whole = os.sched_getaffinity(0)
        for mask in whole, {max(whole)}:
            thread = threading.Thread(target=call, args=[mask])
            thread.start()
            thread.join()
            model = model.clone()
        if "OMP_PROC_BIND" in os.environ:
            assert len(masks[0]) == 1 and masks[0] != [whole], masks
        else:
            assert masks == [[whole], [{max(whole)}]], masks
        """,
        OMP_PROC_BIND=binding,
    )


@linux
@pytest.mark.parametrize(("caller", "stack"), [("first", "8M"), ("first", " 20000 "), ("other", "8M"), ("first", None)])
def test_workers_that_cannot_start_are_done_without(caller, stack):
    python(
        """
        import resource
        def run():
            model, feed = weebill.load(DETECTOR, threads=8), image(960, 960)
            want = weebill.load(DETECTOR, threads=1).run(feed)
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + 50_000_000, -1))
            assert all(same(model.run(feed), want) for _ in range(3))
        run() if sys.argv[1] == "first" else threading.Thread(target=run).start()
        """,
        caller,
        OMP_STACKSIZE=stack,
    )


@linux
def test_a_limit_on_processes_leaves_the_caller_to_work_alone():
    python("""
        import resource
        model, feed = weebill.load(DETECTOR, threads=4), image(960, 960)
        want = weebill.load(DETECTOR, threads=1).run(feed)
        if os.getuid() == 0:
            os.setuid(65534)  # the limit does not hold for root
        resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
        assert same(model.run(feed), want)
        assert len(os.listdir("/proc/self/task")) == 1
    """)


def test_kernels_fit_in_the_thread_stacks_of_musl():
    python(
        """
        def run():
            feed, w = image(960, 960), np.arange(1 << 24, dtype=np.float32).reshape(4096, 4096)
            assert same(weebill.load(DETECTOR, threads=3).run(feed), weebill.load(DETECTOR, threads=1).run(feed))
            for axis in (0, 1):
                parts = weebill.quantize_per_channel(w, axis=axis, threads=2)
                assert abs(weebill.dequantize_per_channel(*parts, axis=axis, threads=2) - w).max() <= parts[1].max()
        threading.stack_size(128 << 10)
        threading.Thread(target=run).start()
        """,
        OMP_STACKSIZE="128K",
    )
