import json


def test_figures(weebill):
    figures = json.loads(weebill.ok("bench one.onnx --shape x=1x3x1000x1000 --runs 4 --threads 1 --json"))
    assert (figures["shapes"], figures["runs"], figures["threads"]) == ({"x": [1, 3, 1000, 1000]}, 4, 1)
    assert 0 < figures["min_ms"] <= figures["median_ms"] <= figures["p99_ms"]
    assert figures["cold_start_ms"] > figures["first_run_ms"] > 0
    assert figures["memory_mb"] > 12  # The output alone.


def test_the_table(weebill):
    out = weebill.ok("bench two.onnx --shape 2x7 --seconds 0")
    assert all(words in out for words in ("a 2x7, b 2x7", "cold start", "over 3 runs", "p99", "memory"))


def test_shapes_that_cannot_be_made(weebill):
    assert "--shape" in weebill.refuses("bench one.onnx")
    assert "bytes" in weebill.refuses("bench one.onnx --shape 999999999x3x999999999x999999999")


def test_a_range_of_sizes_is_planned_on_every_call(weebill):
    steady, varying = (
        json.loads(weebill.ok(f"bench two.onnx --shape {s} --runs 9 --json")) for s in ("2x7", "2x7:15:2")
    )
    assert (steady["planned_runs"], steady["planning_ms"]) == (0, 0)
    assert varying["planned_runs"] == 4  # 9, 11, 13 and 15; and then the range begins again
    figures = json.loads(weebill.ok("bench two.onnx --shape a=1:6x3 --shape b=1:6x1 --json"))
    assert figures["runs"] == figures["planned_runs"] == 5
    assert figures["planning_ms"] > 0 and 0 < figures["kernels_ms"] < figures["median_ms"]


def test_ranges_that_make_no_sense(weebill):
    assert "range of sizes that rises" in weebill.refuses("bench two.onnx --shape 2x9:7")
    assert "range of sizes that rises" in weebill.refuses("bench two.onnx --shape 2x1:7:0")
    assert "expected a shape" in weebill.refuses("bench two.onnx --shape 2x1:")
