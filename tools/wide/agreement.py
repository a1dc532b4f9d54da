"""How far a case's outputs are from ONNX Runtime's."""

from typing import Any

import numpy as np


def difference(ours: list[Any], theirs: list[Any]) -> float:
    """That of the worst output."""
    return max(_difference(_numbers(a), _numbers(b)) for a, b in zip(ours, theirs, strict=True))


def _numbers(output: Any) -> Any:
    """A classifier's list of dicts becomes a matrix."""
    return np.array([list(row.values()) for row in output] if isinstance(output, list) else output)


def _difference(ours: Any, theirs: Any) -> float:
    """For floats, the largest over the largest value. For other types the share that differ, bytes by more than 1."""
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return np.inf
    if not theirs.size:
        return 0.0
    if theirs.dtype.kind == "f":
        a, b = (np.nan_to_num(x.astype(np.float64), nan=1e30, posinf=2e30, neginf=-2e30) for x in (ours, theirs))
        return float(np.abs(a - b).max() / (np.abs(b[np.abs(b) < 1e30]).max(initial=0) + 1e-6))
    if theirs.dtype in (np.int8, np.uint8):
        return float(np.mean(np.abs(ours.astype(np.int16) - theirs) > 1))
    return float(np.mean(ours != theirs))
