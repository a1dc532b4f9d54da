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
