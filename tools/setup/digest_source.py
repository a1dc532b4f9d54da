"""Writes the digest of the source, by which a cache folder tells one build from another. The build runs it."""

import sys
from hashlib import sha256
from pathlib import Path

SUFFIXES = (".py", ".pyx", ".pxd", ".pxi", ".c", ".h", ".build")


def main(root: Path, output: Path) -> None:
    paths = sorted(path for folder in ("runtime", "pyx") for path in (root / folder).rglob("*"))
    digest = sha256(b"".join(path.read_bytes() for path in paths if path.suffix in SUFFIXES))
    text = f"DIGEST = {digest.hexdigest()!r}\n"
    if not output.exists() or output.read_text() != text:
        output.write_text(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
