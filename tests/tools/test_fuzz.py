import numpy as np
import pytest

import weebill
from tests.support import build, node, normal
from tests.support.processes import python
from tools.fuzz.error_bound import check_values
from tools.fuzz.unoptimised import run_unoptimised

pytestmark = [pytest.mark.native, pytest.mark.slow]


def test_the_fuzzer_finds_nothing_in_a_short_search():
    arguments = "--random-graphs-only --cases 150"
    assert python(f"from tools.fuzz.fuzzer import main; main({arguments.split()})").endswith(
        "refused in the run, 0 FAULT\n"
    )


def test_the_fuzzer_reports_errors_crashes_and_hangs():
    printed = python("""
        from tools.fuzz import fuzzer as fuzz
        def check(source, feed, threads, precision):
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


def test_the_error_bound_finds_one_wrong_value_but_lets_a_tie_fall_either_way(rng):
    feed = {"x": normal(rng, 40, 30)}
    feed["x"][0, 0] = 0.5
    nodes = [node("MatMul", "x w", "y"), node("Mul", "x three", "a"), node("Round", "a", "whole")]
    source = build(nodes, feed, "y whole", {"w": normal(rng, 30, 20), "three": np.float32(3)})
    wanted, results = run_unoptimised(source, feed), weebill.load(source).run(feed)
    results["whole"][0, 0] = 1
    assert check_values(results, wanted, source, feed) == 2
    for name, error in ("y", 0.01), ("whole", 1):
        spoiled = results[name].copy()
        spoiled[3, 4] += error
        with pytest.raises(AssertionError, match=rf"1 of .* values of {name} differ .* at \(3, 4\)"):
            check_values({name: spoiled}, wanted, source, feed)


def test_the_error_bound_allows_a_fourier_transform_only_the_rounding_of_its_own_signal():
    feed = {"x": np.zeros((2, 12, 1), np.float32)}
    feed["x"][0, 1] = 1  # The real part of the fourth bin is 0, whatever the sample.
    source = build([node("DFT", "x", "y")], feed, "y")
    wanted = run_unoptimised(source, feed)
    wanted["y"][0, 3, 0] = 0

    def judge(signal, error):
        y = wanted["y"].copy()
        y[signal, 3, 0] = error
        return check_values({"y": y}, wanted, source, feed)

    assert judge(0, 2e-16) == 1
    for signal, error in (0, 1e-12), (1, 2e-16):
        with pytest.raises(AssertionError, match="1 of 48 values"):
            judge(signal, error)


def test_the_error_bound_allows_winograd_its_rounding_but_no_spreading_outlier(rng):
    feed, weights = {"x": normal(rng, 1, 16, 24, 24)}, normal(rng, 8, 16, 3, 3)
    weights[0, 0, 1, 2] = 1e5  # In the last column, this tap meets the padding.
    feed["x"][0, 0, 5, 5] = 1e9
    feed["x"][..., 16:19, 16:19] = 0
    source = build([node("Conv", "x w", "y", pads=(1, 1, 1, 1))], feed, "y", {"w": weights})
    wanted, results = run_unoptimised(source, feed), weebill.load(source).run(feed)
    assert check_values(results, wanted, source, feed) == 1
    for place, error in ((0, 1, 7, 7), 1), ((0, 1, 17, 17), 1e-9), ((0, 1, 12, 23), 0.01):
        spoiled = results["y"].copy()
        spoiled[place] += error
        with pytest.raises(AssertionError, match=r"1 of .* values of y differ"):
            check_values({"y": spoiled}, wanted, source, feed)
