"""musl gives a thread a stack of 128 kB, where glibc gives 8 MB. Callers and workers both fit in that."""

import sys

import pytest

from tests.support.processes import PRELUDE, python

pytestmark = [pytest.mark.native, pytest.mark.skipif(sys.platform != "linux", reason="it sets Linux's default stack")]

SMALL_STACKS = """
import ctypes
from concurrent.futures import ThreadPoolExecutor
libc, attributes, size = ctypes.CDLL(None), ctypes.create_string_buffer(256), ctypes.c_size_t(128 << 10)
libc.pthread_attr_init(attributes)
libc.pthread_attr_setstacksize(attributes, size)
assert libc.pthread_setattr_default_np(attributes) == 0
libc.pthread_self.restype = ctypes.c_void_p

def on_a_small_stack(work):
    def checked():
        libc.pthread_getattr_np(ctypes.c_void_p(libc.pthread_self()), attributes)
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        assert size.value < 140_000
        return work()
    return ThreadPoolExecutor(1).submit(checked).result()
"""


def test_models(isa):
    python(
        """
        from tools.fuzz.random_graphs import random_model
        from weebill.onnx.writer import model_bytes
        cases = [(DETECTOR, image(320, 320))]
        cases += [(model_bytes(file), feed) for file, feed, _ in map(random_model, range(150))]
        def work():
            results = [weebill.load(source, threads=3).run(feed) for source, feed in cases]
            return [x.tobytes() for outputs in results for x in outputs.values()]
        assert on_a_small_stack(work) == work()
        """,
        prelude=PRELUDE + SMALL_STACKS,
    )


def test_array_functions(isa):
    python(
        """
        from tools.speed.array_cases import CASES
        for case in {case.group: case for case in CASES if case.quick}.values():
            call = case.prepare().ours
            assert on_a_small_stack(lambda: call(threads=3)) is not None
        """,
        prelude=PRELUDE + SMALL_STACKS,
    )
