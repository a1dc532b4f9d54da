import hashlib
from types import SimpleNamespace

import pytest

from tools import models


class Source(SimpleNamespace):
    def read(self, member):
        return self.data


def test_only_the_pinned_bytes_get_into_the_cache(tmp_path, monkeypatch):
    source, path = Source(data=b"changed"), tmp_path / "models" / "pinned.onnx"
    monkeypatch.setattr(models, "CACHE", tmp_path)
    monkeypatch.setitem(models.FILES, path.name, (source, "member", hashlib.sha256(b"right").hexdigest()))
    with pytest.raises(ValueError, match="SHA-256"):
        models.fetch("pinned")
    assert not path.exists()

    source.data = b"right"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"damaged")
    assert models.fetch("pinned").read_bytes() == b"right"
