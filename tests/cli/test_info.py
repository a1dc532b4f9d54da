import json

import weebill as runtime


def test_info(weebill):
    facts = runtime.info()
    assert json.loads(weebill.ok("info --json")) == facts
    assert all(facts[key] in weebill.ok("info") for key in ("version", "isa", "threads_reason"))


def test_an_unknown_instruction_set(weebill, monkeypatch):
    monkeypatch.setenv("WEEBILL_ISA", "mmx")
    assert "mmx" in weebill.refuses("info")


def test_help_and_version(weebill):
    assert weebill.ok("--version") == f"weebill {runtime.__version__}\n"
    assert "--size" in weebill.ok("run --help")
    assert "COMMAND" in weebill("").err
    assert "invalid choice" in weebill.refuses("walk")
