"""Running a test's code in a new interpreter, for what concerns a whole process."""

import os
import subprocess
import sys
import textwrap

from tools.models.catalog import DETECTOR, ROOT

PRELUDE = f"""
import os, sys, threading, time
import numpy as np
import weebill
DETECTOR = {str(DETECTOR)!r}
def image(height, width):
    return {{"x": np.random.default_rng(0).standard_normal((1, 3, height, width), np.float32)}}
def same(a, b):
    return all(np.array_equal(a[name], b[name]) for name in a)
"""


def environment(**changes):
    """This process's, without what steers OpenMP. None removes a variable. BLAS starts no threads of its own."""
    own = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    merged = own | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"} | changes
    return {name: value for name, value in merged.items() if value is not None}


def python(code, *arguments, prelude=PRELUDE, **variables):
    """Run code that must succeed and write nothing to stderr, and return what it printed."""
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}: {done.stderr[-3000:]}"
    return done.stdout
