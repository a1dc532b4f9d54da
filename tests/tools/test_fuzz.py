import pytest

from tests.support.processes import python

pytestmark = pytest.mark.native


def test_the_fuzzer_finds_nothing_in_a_short_search():
    arguments = "--random-graphs-only --cases 150"
    assert python(f"from tools.fuzz.fuzzer import main; main({arguments.split()})").endswith(
        "refused in the run, 0 FAULT\n"
    )


def test_the_fuzzer_reports_errors_crashes_and_hangs():
    printed = python("""
        from tools.fuzz import fuzzer as fuzz
        def check(source, feed, threads):
            while threads == 1:
                pass
            os._exit(9) if threads == 2 else [][0]
        fuzz.check, fuzz.CPU_SECONDS, sys.stderr = check, 0.2, open(os.devnull, "w")
        assert fuzz.fuzz([], 0, 3, 60) == 3
    """)
    assert all(part in printed for part in ("seed 0: it hangs", "seed 1: exit status 9", "IndexError"))


def test_the_fuzzer_gathers_the_models_of_tests(tmp_path):
    printed = python(f"""
        from pathlib import Path
        from tools.fuzz import fuzzer as fuzz
        fuzz.FOLDER, fuzz.GATHERED_TESTS = Path({str(tmp_path)!r}), ["tests/ops/test_lrn.py"]
        print(sum(b"LRN" in source for group in fuzz.load_corpus() for source, feed in group))
    """)
    assert int(printed.split()[-1]) > 0
