"""Writes the index that tells the runtime which file to import for an operator. The build runs it.

An operator's names are the strings in its class's `names`, or the keys of a dict of its file that `names` mentions.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def assignments(body: list[ast.stmt]) -> dict[str, ast.expr]:
    found = {}
    for line in body:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            found[ast.unparse(line.targets[0] if isinstance(line, ast.Assign) else line.target)] = line.value
    return found


def operator_names(module: ast.Module) -> Iterator[str]:
    tables = assignments(module.body)
    for kind in module.body:
        names = assignments(kind.body).get("names") if isinstance(kind, ast.ClassDef) else None
        for part in ast.walk(names) if names else ():
            table = tables.get(part.id) if isinstance(part, ast.Name) else None
            for item in table.keys if isinstance(table, ast.Dict) else [part]:
                if isinstance(item, ast.Constant) and isinstance(item.value, str):
                    yield item.value


def main(folder: Path, output: Path) -> None:
    families = {
        name: "." + ".".join(path.relative_to(folder).with_suffix("").parts)
        for path in sorted(folder.rglob("*.py"))
        for name in operator_names(ast.parse(path.read_bytes()))
    }
    text = f"MODULES = {families!r}\n"
    if not output.exists() or output.read_text() != text:
        output.write_text(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
