"""Decision trees as the table that pyx/search/forest.pxi walks, in which every test has one form."""

from typing import Any

import numpy as np

from .._kernels.search import FOREST_LANES, Forest, tree_heights
from ..errors import ModelError, UnsupportedError
from ..graph import Array, DType
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import INT64, Tensor

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
"""The modes and the aggregates are in the order of their numbers in TreeEnsemble."""
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER = range(len(MODES))


class Branches(NamedTuple):
    """Each array has an entry for each branch. A child is a branch's place, or the complement of a leaf's."""

    features: Array
    modes: Array
    splits: Array
    missing: Array
    """Whether NaN passes the test."""
    yes: Array
    no: Array
    members: Array
    """The sets of the MEMBER branches, each followed by NaN."""


class Votes(NamedTuple):
    """Each array has an entry for each vote. A leaf may have any number of votes."""

    leaf_count: int
    leaves: Array
    targets: Array
    weights: Array


class Voting(NamedTuple):
    trees: int
    steps: int
    """The most that one row takes through all the trees."""
    features: int
    targets: int
    aggregate: int
    binary: tuple[float, float] | None
    """For one score that stands for two classes: what their scores add up to, and above what the second wins."""


def forest_tables(branches: Branches, votes: Votes, roots: Array, real: DType) -> tuple[Array, Array, int]:
    """Return the table of words, where each tree starts in it, and `Voting.steps`."""
    features, modes, splits, missing, yes, no = _as_comparisons(_as_equalities(branches))
    heights = np.zeros(len(modes) + 1, INT64)
    if not tree_heights(np.stack([yes, no], 1).ravel(), heights[:-1]):
        raise ModelError("a tree leads back to one of its own nodes")

    # A test is `v <= bound`, where v is the feature or its negative. NaN fails it, so one that NaN passes is reversed.
    splits, unordered = splits.astype(real), np.isnan(splits)
    negated, strict = (modes >= _GTE) ^ missing, ((modes == _LT) | (modes == _GT)) ^ missing
    bounds = np.where(negated, -splits, splits)
    bounds = np.where(strict, np.where(bounds == -np.inf, np.nan, np.nextafter(bounds, -np.inf)), bounds).astype(real)
    bounds[unordered & missing] = np.inf

    # The last leaf has no votes. It fills the last group of trees.
    size, count = real.itemsize // 4, len(modes)
    tallies = np.bincount(votes.leaves.astype(np.intp), minlength=votes.leaf_count + 1)
    lengths = (4 + (1 + size) * tallies.astype(INT64) + 1) & ~1
    branch = 2 + 2 * size
    leaves = branch * count + 1 + lengths.cumsum() - lengths
    if leaves[-1] >= 1 << 29:
        raise UnsupportedError("its trees take more than 2 GB")
    starts = np.concatenate([branch * np.arange(count), leaves[::-1]])
    words = np.zeros(leaves[-1] + 6, np.int32)
    rows = words[: branch * count].reshape(count, branch)
    rows[:, 0] = 2 * features + negated
    rows[:, 1], rows[:, 2] = starts[np.where(missing, yes, no)], starts[np.where(missing, no, yes)]
    rows[:, 3 : 3 + size] = bounds.view(np.int32).reshape(count, size)
    words[leaves + 1], words[leaves + 2], words[leaves + 3] = leaves, leaves, tallies
    order = votes.leaves.argsort(kind="stable")
    owners = votes.leaves[order]
    places = leaves[owners] + 4 + (1 + size) * (np.arange(owners.size) - (tallies.cumsum() - tallies)[owners])
    words[places] = votes.targets[order]
    words[places[:, None] + 1 + np.arange(size)] = votes.weights[order].astype(real).view(np.int32).reshape(-1, size)
    firsts = np.concatenate([starts[roots], np.full(-len(roots) % FOREST_LANES, leaves[-1])])
    steps = heights[np.maximum(roots, -1)].sum() + len(roots) * tallies.max()
    return words, firsts.astype(np.int32), int(steps)


def _as_equalities(branches: Branches) -> list[Array]:
    """Turn each test of membership into a chain of tests for equality."""
    features, modes, splits, missing, yes, no = parts = [np.array(part) for part in branches[:6]]
    heads, ends = np.flatnonzero(modes == _MEMBER), np.isnan(branches.members)
    if ends.sum() != heads.size or (ends.size and not ends[-1]):
        raise ModelError(f"membership_values does not hold {heads.size} sets, each followed by NaN")
    # Each value gets a branch. That of the NaN at the end of a set never passes, but for a missing value.
    owners, links = heads[ends.cumsum() - ends], len(modes) + np.arange(ends.size)
    added = [part[owners] for part in parts]
    added[1][:], added[2], added[5] = _EQ, branches.members, np.where(ends, no[owners], links + 1)
    modes[heads], splits[heads], no[heads] = _EQ, np.nan, links[np.roll(ends, 1)]
    return [np.concatenate(pair) for pair in zip((features, modes, splits, missing, yes, no), added, strict=True)]


def _as_comparisons(parts: list[Array]) -> list[Array]:
    """Turn each test for equality into one from above and one from below."""
    _, modes, _, missing, yes, no = parts
    unequal, tests = modes == _NEQ, np.flatnonzero(modes >= _EQ)
    yes[unequal], no[unequal], missing[unequal] = no[unequal], yes[unequal], False
    added: list[Any] = [part[tests] for part in parts]
    modes[tests], added[1][:], yes[tests] = _LEQ, _GTE, len(modes) + np.arange(tests.size)
    return [np.concatenate(pair) for pair in zip(parts, added, strict=True)]


def walk_forest(
    builder: Builder, voting: Voting, x: Tensor, words: Tensor, roots: Tensor, base: Tensor, classes: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Return the scores, and a classifier's labels. `x` is a matrix in the type of the tables."""
    rows, columns = x.shape
    scores = builder.new(x.dtype, (rows, 2 if voting.binary else voting.targets))
    labels = None if classes is None else builder.new(INT64, (rows,))
    if rows:
        kernel = builder.descriptor(Forest, rows, columns, x.dtype.itemsize, *voting)
        builder.step(kernel, scores, labels, builder.dense(x), words, roots, base, classes)
    return scores, labels
