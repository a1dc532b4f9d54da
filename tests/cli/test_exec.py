import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import sys
import onnxruntime
import neighbour
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

print(__name__, onnxruntime.__name__, InvalidArgument.__module__.split(".")[0], *sys.argv[1:])
sys.exit(7)
"""

CHILDREN = """
import multiprocessing, subprocess, sys
from importlib.metadata import distribution
import onnxruntime

def name():
    return onnxruntime.__name__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(name), flush=True)
    subprocess.run([sys.executable, "-c", "import onnxruntime.capi; print(onnxruntime.__name__)"])
    print(distribution("onnxruntime").version == onnxruntime.__version__)
    print("Weebill" in distribution("onnxruntime").metadata["Summary"])
"""


def execute(*arguments):
    return subprocess.run([sys.executable, "-m", "weebill", "exec", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("program", [["app/main.py"], ["--", "app/main.py"], ["-m", "app.main"]])
def test_a_program_keeps_its_arguments_imports_and_status(weebill, program):
    Path("app").mkdir()
    Path("app/main.py").write_text(PROGRAM)
    Path("neighbour.py" if "-m" in program else "app/neighbour.py").touch()
    done = execute(*program, "-m", "--help", "--", "a")
    assert (done.returncode, done.stdout, done.stderr) == (7, "__main__ weebill.ort weebill -m --help -- a\n", "")


def test_code_on_the_command_line():
    done = execute("-c", "import sys, onnxruntime; print(onnxruntime.__name__, sys.argv)", "-m", "a")
    assert done.stdout == "weebill.ort ['-c', '-m', 'a']\n"


def test_child_processes_and_package_metadata_see_the_stand_in(weebill):
    Path("parent.py").write_text(CHILDREN)
    done = execute("parent.py")
    assert done.stdout.split() == ["weebill.ort", "weebill.ort", "True", "True"], done.stderr


def test_a_programs_error_keeps_its_traceback(weebill):
    Path("broken.py").write_text("import onnxruntime\nonnxruntime.InferenceSession('none.onnx')")
    done = execute("broken.py")
    assert done.returncode == 1
    assert 'broken.py", line 2' in done.stderr


@pytest.mark.parametrize("program", [[], ["none.py"], ["-m", "none.inner"]])
def test_a_missing_program(weebill, program):
    done = execute(*program)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


def test_the_generation_library_is_refused_with_advice(weebill):
    Path("app.py").write_text("import onnxruntime_genai")
    assert "ImportError: onnxruntime_genai calls ONNX Runtime's compiled library" in execute("app.py").stderr
