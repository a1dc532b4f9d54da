"""The caller's own exception comes out as it was raised, wherever it strikes."""

import ctypes
import itertools
import signal
import sys
import threading
from functools import partial

import numpy as np
import pytest

import weebill
from tests.support import build, graph, node
from weebill import ort


class Deadline(Exception):
    """A class of the caller's own."""


X = np.ones((1, 2, 4, 4), "f")
BODY = graph(
    [node("Identity", "go", "on"), node("Atan", "v", "u")], {"i": np.array(0), "go": np.array(True), "v": X}, "on u"
)
MODEL = build(
    [
        node("Constant", "", "two", value_float=2.0),
        node("Mul", "w two", "folded"),
        node("Conv", "x folded", "a"),
        node("Atan", "a", "b"),
        node("Loop", ["trips", "", "b"], "c", body=BODY),
        node("NonZero", "c", "y"),
    ],
    {"x": X},
    "y",
    {"w": np.ones((2, 2, 1, 1), "f"), "trips": 2},
)


@pytest.mark.native
@pytest.mark.parametrize("kind", [TimeoutError, Deadline])
@pytest.mark.slow
def test_at_each_call_of_a_load_and_a_run(tmp_path, kind):
    """A profile function stands in for a signal handler: it too is handed the frame, and raises in it."""
    (path := tmp_path / "m.onnx").write_bytes(MODEL)
    feed, struck, raised = {"x": X.tolist()}, set(), []

    def strike(frame, event, _):
        caller = frame.f_back if event == "call" else frame
        place = caller.f_code, caller.f_lineno
        # Python itself drops what strikes while a generator is closed or an object dies.
        drops = event == "call" and (frame.f_code.co_flags & 0x20 or "weakref" in frame.f_code.co_filename)
        if event in ("call", "c_return") and place not in struck and not drops:
            struck.add(place)
            if caller.f_globals["__name__"].startswith("weebill."):
                raised.append(kind(place))
                raise raised[-1]

    weebill.load(path).run(feed)
    for attempt in itertools.count():
        sys.setprofile(strike)
        try:
            weebill.load(path, memory_limit=1 << 30).run(feed)
        except kind as error:
            assert error is raised[attempt]
        else:
            break
        finally:
            sys.setprofile(None)
    assert len(raised) == attempt > 300, raised[-1]


@pytest.mark.parametrize("way", ["run", "timeout", "state", "session"])
def test_no_interruption_leaves_a_model_locked(way):
    feed, struck = {"x": X, "h": X}, set()
    session = ort.InferenceSession(build([node("Add", "x h", "next_h")], dict.fromkeys(feed, ("f", X.shape)), "next_h"))
    model = session._InferenceSession__model
    call = {
        "run": partial(model.run, feed),
        "timeout": partial(model.run, feed, timeout=60),
        "state": partial(model.state().run, {"x": X}),
        "session": partial(session.run, None, feed),
    }[way]

    def strike(frame, event, _):
        place = frame.f_code, frame.f_lineno, event
        if event in ("call", "c_return") and place not in struck and frame.f_globals["__name__"].startswith("weebill."):
            struck.add(place)
            raise Deadline(place)

    for _ in range(3):
        call()
    while True:
        sys.setprofile(strike)
        try:
            call()
            break
        except Deadline as error:
            assert not model._engine.lock._is_owned(), error
        finally:
            sys.setprofile(None)
    assert len(struck) > 1


@pytest.mark.posix
def test_a_signal_inside_a_registered_operator():
    def handler(number, frame):
        raise ValueError("mine")

    weebill.register_op("Signal", lambda x: signal.raise_signal(signal.SIGUSR1), domain="test")
    model = weebill.load(build([node("test.Signal", "x", "y")], {"x": X}, "y"))
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(ValueError, match=r"^mine"):
            model.run({"x": X})
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("kind", [TimeoutError, Deadline])
def test_what_another_thread_injects(kind):
    model = weebill.load(MODEL.replace(np.int64(2).tobytes(), np.int64(900_000).tobytes()))
    arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(kind)
    with pytest.raises(kind):
        threading.Timer(0.05, ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments).start()
        model.run({"x": X})
