"""Reads the names of a model's classes from a file or from the model's metadata."""

import ast
import csv
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..errors import InputError, printable
from ..files.samples import suffix

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")
_YAML_NAMES = re.compile(r"^names:(.*(?:\n(?:[ \t#\]}-].*)?)*)", re.MULTILINE)
_YAML_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?:^|\s)#.*""")
_YAML_ITEM = re.compile(r"""(?=[^\s,])(?:(\d{1,9})\s*:\s*)?("[^"]*"|'(?:[^']|'')*'|[^,\n]+)""")


class Labels(NamedTuple):
    """The name of each class by its id. Labels that came with their ids may leave gaps, as COCO's do."""

    names: dict[int, str]
    has_ids: bool

    def fit(self, classes: int) -> bool:
        """Return whether these can be the labels of an output with so many scores."""
        return max(self.names) == classes - 1

    def __str__(self) -> str:
        if self.has_ids:
            return f"the ids {min(self.names):,} to {max(self.names):,}"
        return f"{len(self.names):,} classes"


def read_labels(path: str) -> Labels:
    """Read lines with or without ids, a table of ids and names, JSON, or the `names` of a YAML file."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        if suffix(path) in (".yaml", ".yml") or _YAML_NAMES.search(text):
            return _from_yaml(text)
        if suffix(path) == ".json" or re.match(r"""\s*(\{\s*["'\d]|\[\s*["'{])""", text):
            return _from_value(_literal(text))
        lines = [line.strip() for line in text.rstrip().split("\n")]
        return _from_table(lines) if suffix(path) in (".csv", ".tsv") else _from_lines(lines)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: expected a label on each line, but byte {error.start:,} is not UTF-8") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def labels_in_metadata(metadata: Mapping[str, str]) -> Labels | None:
    """Return the labels under `names`, where Ultralytics puts them. Any other use of that key is no error."""
    try:
        return _from_value(_literal(metadata.get("names", "")))
    except InputError:
        return None


def _literal(text: str) -> Any:
    """Parse JSON, or a list or dict as Python prints it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise InputError(f"it is not valid JSON: {error}") from None


def _from_value(value: Any) -> Labels:
    if isinstance(value, dict):
        for key in ("id2label", "label2id", "names", "labels", "classes", "categories"):
            if isinstance(value.get(key), dict | list):
                return _from_value(value[key])
        if all(type(number) is int for number in value.values()):
            return _by_id((number, name) for name, number in value.items())
        # ImageNet's index gives each class a list of its WordNet id and its name.
        return _by_id((key, name[-1] if name and isinstance(name, list) else name) for key, name in value.items())
    if not isinstance(value, list):
        raise InputError("expected a list of labels, or labels by id")
    if value and all(isinstance(item, dict) and "id" in item for item in value):
        return _by_id((item["id"], item.get("name", item.get("label"))) for item in value)
    return _by_position(value)


def _from_table(lines: list[str]) -> Labels:
    delimiter = max(",;\t", key=lines[-1].count)
    try:
        rows = [
            [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter) if "".join(row).strip()
        ]
    except csv.Error as error:
        raise InputError(str(error)) from None
    for start, row in enumerate(rows):  # A title may stand above the header.
        header = [cell.lower().replace(" ", "_") for cell in row]
        ids = [header.index(name) for name in ("id", "index", "class_id", "label_id") if name in header]
        names = [header.index(name) for name in ("display_name", "name", "class_name", "label") if name in header]
        if ids and names and all(len(row) > max(ids[0], names[0]) for row in rows[start:]):
            return _by_id((row[ids[0]], row[names[0]]) for row in rows[start + 1 :])
    rows = [[cell for cell in row if cell] for row in rows]
    if all(len(row) == 1 for row in rows):
        return _by_position([row[0] for row in rows])
    if all(len(row) == 2 for row in rows):
        return _with_ids_last(rows) or _by_id((number, name) for number, name in rows)
    raise InputError('expected a table with the columns "id" and "name", or with just those two and no header')


def _from_lines(lines: list[str]) -> Labels:
    matches = [_NUMBERED.fullmatch(line) for line in lines if line and not line.startswith("# ")]
    if matches and all(matches):
        return _by_id((match[1], match[2]) for match in matches if match)
    rows = [line.rsplit(maxsplit=1) for line in lines if line]
    return _with_ids_last(rows) or _by_position(lines if any(lines) else [])


def _with_ids_last(rows: list[list[str]]) -> Labels | None:
    """Read rows such as `bird 2`, if they have each id once. `Grade 0` and `Grade 1` are labels as they stand."""
    names = {row[1]: row[0] for row in rows if len(row) == 2 and not row[0].isdigit()}
    is_table = len({*names.values()}) == len(rows) > 1 and names.keys() == {*map(str, range(len(rows)))}
    return _by_id(names.items()) if is_table else None


def _from_yaml(text: str) -> Labels:
    """Read the key `names` of a data set's description: a list or a map, in brackets or with an entry on each line."""
    found = _YAML_NAMES.search(text)
    block = _YAML_COMMENT.sub(r"\1", found[1]).strip() if found else ""
    if block.startswith(("[", "{")) and block.endswith(("]", "}")):
        entries = _YAML_ITEM.findall(block[1:-1])
    else:
        lines = [
            re.fullmatch(r"(?:-|(\d{1,9})\s*:)\s+(.+)", line.strip()) for line in block.split("\n") if line.strip()
        ]
        entries = [line.groups() for line in lines if line] if all(lines) else []
    if not entries:
        raise InputError("expected the key `names`, with a list of labels or labels by id")
    ids, names = [number for number, _ in entries], [_unquoted(name.strip()) for _, name in entries]
    return _by_id(zip(ids, names, strict=True)) if any(ids) else _by_position(names)


def _unquoted(text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] == "'":
        return text[1:-1].replace("''", "'")
    return _literal(text) if text.startswith('"') else text


def _by_position(names: list[Any]) -> Labels:
    return _by_id(enumerate(names))._replace(has_ids=False)


def _by_id(pairs: Iterable[tuple[Any, Any]]) -> Labels:
    names: dict[int, str] = {}
    for key, name in pairs:
        if not re.fullmatch(r"\d{1,9}", str(key)):
            raise InputError(f"expected labels by id, but {printable(repr(key), 40)} is no whole number")
        if not isinstance(name, str | int | float):
            raise InputError(f"expected a name for class {key}, got {printable(repr(name), 40)}")
        if int(key) in names:
            raise InputError(f"the id {key} comes twice; labels that start with a number go in a JSON list")
        names[int(key)] = str(name)
    if not names:
        raise InputError("it holds no labels")
    return Labels(names, True)
