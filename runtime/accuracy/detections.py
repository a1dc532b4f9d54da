"""A detector's output as boxes and scores, and how far two such outputs are apart."""

from typing import NamedTuple

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array

DETECTED = 0.25
"""The least score of a detection, as in Ultralytics' defaults."""
SUPPRESSED = 0.45
"""A candidate is dropped if its IoU with a better one of its class is over this."""
MATCHED = 0.7
"""Two boxes show the same thing if their IoU is at least this."""
MOST_DETECTIONS = 300
LOSS_CANDIDATES = 32
"""The loss is taken over this many of the best candidates."""


def layout_of(y: Array) -> str | None:
    """Return how an output holds boxes in pixels beside their scores, or None if it does not.

    "columns" and "rows" have a centre, a size and a score for each class in each candidate, as a YOLO's head does.
    "listed" has two corners, a score and a class in each row, as a detector that suppresses its own boxes does.
    """
    if y.ndim not in (2, 3) or y.dtype.kind != "f" or not y.size:
        return None
    if y.shape[-1] == 6 and (y[..., 5] == np.rint(y[..., 5])).all() and _has_boxes_and_scores(y[..., :5]):
        return "listed"
    for layout, rows in ("rows", y), ("columns", y.swapaxes(-1, -2)):
        if _has_boxes_and_scores(rows) and rows[..., 2:4].min() >= 0:
            return layout
    return None


def _has_boxes_and_scores(rows: Array) -> bool:
    scores = rows[..., 4:]
    return bool(scores.size and scores.min() >= 0 and scores.max() <= 1 < rows[..., 2:4].max())


class Detections(NamedTuple):
    """The candidates of one picture. `boxes` is [candidate, 4] as two corners, and `scores` is [candidate, class]."""

    boxes: Array
    scores: Array

    def detected(self) -> Array:
        """Return what greedy non-maximum suppression leaves, as rows of a candidate and a class."""
        candidates, classes = np.nonzero(self.scores >= DETECTED)
        waiting = np.argsort(-self.scores[candidates, classes], kind="stable")
        kept: list[int] = []
        while waiting.size and len(kept) < MOST_DETECTIONS:
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            overlaps = _ious(self.boxes[candidates[best]], self.boxes[candidates[waiting]])
            waiting = waiting[(overlaps <= SUPPRESSED) | (classes[waiting] != classes[best])]
        return np.column_stack([candidates[kept], classes[kept]])

    def score_change(self, other: "Detections") -> float:
        """Return the largest change in a class's best score, or in a detection's.

        One without a match loses all its score.
        """
        best = np.abs(self.scores.max(0, initial=0) - other.scores.max(0, initial=0)).max(initial=0)
        return max(float(best), self._largest_loss_in(other), other._largest_loss_in(self))

    def _largest_loss_in(self, other: "Detections") -> float:
        largest = 0.0
        for candidate, label in self.detected():
            matches = _ious(self.boxes[candidate], other.boxes) >= MATCHED
            largest = max(largest, self.scores[candidate, label] - other.scores[matches, label].max(initial=0))
        return float(largest)

    def loss(self, expected: "Detections") -> float:
        """Return how far the best candidates' logits and corners have moved, as a mean square."""
        if self.scores.shape != expected.scores.shape or not expected.scores.size:
            return self.score_change(expected) ** 2
        best = np.argsort(-expected.scores, axis=None)[:LOSS_CANDIDATES]
        candidates, classes = np.unravel_index(best, expected.scores.shape)
        ours, theirs = (np.clip(each.scores[candidates, classes], 1e-6, 1 - 1e-6) for each in (self, expected))
        # A score of one half moves by a quarter of what its logit does.
        score_changes = (np.log(ours / (1 - ours)) - np.log(theirs / (1 - theirs))) / 4
        boxes = expected.boxes[candidates]
        sides = np.maximum(np.tile(boxes[:, 2:] - boxes[:, :2], 2), 1)
        return float(np.square(score_changes).mean() + np.square((self.boxes[candidates] - boxes) / sides).mean())


def read_detections(found: Array, expected: Array) -> list[tuple[Detections, Detections]]:
    """Return the candidates of each picture in both outputs. The float model's output, `expected`, gives the layout."""
    is_empty_list = expected.shape[-1:] == (6,) and not expected.any()
    layout = "listed" if is_empty_list else layout_of(expected)
    if layout is None:
        shape = show_shape(expected.shape)
        raise InputError(f"boxes are 4 coordinates in pixels and then scores from 0 to 1, but its {shape} are not")
    classes = np.union1d(found[..., 5], expected[..., 5]) if layout == "listed" else None

    def read(table: Array) -> Detections:
        rows = (table.T if layout == "columns" else table).astype(np.float64)
        if classes is not None:
            return Detections(rows[:, :4], rows[:, 4:5] * (rows[:, 5:] == classes))
        centres, halves = rows[:, :2], rows[:, 2:4] / 2
        return Detections(np.hstack([centres - halves, centres + halves]), rows[:, 4:])

    pictures = zip(found, expected, strict=True) if expected.ndim == 3 else [(found, expected)]
    return [(read(ours), read(theirs)) for ours, theirs in pictures]


def _ious(box: Array, others: Array) -> Array:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
    return np.where((box == others).all(1), 1, shared / np.maximum(union, 1e-30))
