import hashlib
from types import SimpleNamespace

import pytest

from tools.models import catalog


class Source(SimpleNamespace):
    def read(self, member):
        return self.data


def test_only_the_pinned_bytes_get_into_the_cache(tmp_path, monkeypatch):
    source, path = Source(data=b"changed"), tmp_path / "models" / "pinned.onnx"
    monkeypatch.setattr(catalog, "CACHE", tmp_path)
    monkeypatch.setitem(catalog.FILES, path.name, (source, "member", hashlib.sha256(b"right").hexdigest()))
    with pytest.raises(ValueError, match="SHA-256"):
        catalog.fetch("pinned")
    assert not path.exists()

    source.data = b"right"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"damaged")
    assert catalog.fetch("pinned").read_bytes() == b"right"
