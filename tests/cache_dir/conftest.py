import pytest

import weebill
from weebill import loading


class Loader:
    """Loads through one cache folder. `hit` tells whether the last load came from there."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.hit, read = folder, None, loading._read

        def noting(*arguments):
            self.hit = False
            return read(*arguments)

        monkeypatch.setattr(loading, "_read", noting)

    def __call__(self, source, **settings):
        self.hit = True
        return weebill.load(source, cache_dir=self.folder, **settings)

    def entries(self):
        return sorted(self.folder.glob("*.entry"))


@pytest.fixture
def cached(tmp_path, monkeypatch):
    return Loader(tmp_path / "cache", monkeypatch)
