import json
import os

from tools.models.catalog import DETECTOR


def test_fill_show_and_clear(weebill, tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    assert "0.0 of 2,147 MB" in weebill.ok("cache --cache-dir", folder) and not folder.exists()
    assert str(DETECTOR) in weebill.ok("cache fill --shape x=1x3x32:96:32x64 --cache-dir", folder, DETECTOR)
    (path,) = folder.glob("*.entry")
    before = path.stat()
    weebill.ok("bench --runs 1 --shape x=1x3x64x64 --cache-dir", folder, DETECTOR)
    assert path.stat().st_mtime_ns == before.st_mtime_ns
    (listed,) = json.loads(weebill.ok("cache --cache-dir", folder, "show", "--json"))["entries"]
    assert (listed["model"], listed["bytes"]) == (str(DETECTOR), before.st_size)
    monkeypatch.setenv("WEEBILL_CACHE_DIR", str(folder))
    os.truncate(path, 100)
    assert "(damaged)" in weebill.ok("cache")
    (folder / "mine").touch()
    weebill.ok("cache clear")
    assert os.listdir(folder) == ["mine"]


def test_refusals(weebill, tmp_path, monkeypatch):
    monkeypatch.delenv("WEEBILL_CACHE_DIR", raising=False)
    assert "--cache-dir or WEEBILL_CACHE_DIR" in weebill.refuses("cache clear")
    (tmp_path / "file").touch()
    line = "cache fill --shape x=1x3x32x32 --cache-dir"
    assert "was not saved: cannot write" in weebill.refuses(line, tmp_path / "file", DETECTOR)
