"""A forest's table of 32-bit words, as one of ONNX's tree ensembles.

A branch starts at an even word: twice its feature, plus 1 if that is negated; where to go if `feature <= bound`
is false; where to go if it is true; the bound. A leaf starts at an odd word: after three words comes the number of its
votes, and then each vote's target and weight. Bounds and weights have the type of the base values.
"""

from array import array as compact_list
from typing import Any

import numpy as np

from ..graph import Array
from .rewriting import Replacement

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LEQ, _GTE, _LEAF = 0, 2, 3
_MODES = np.array(["BRANCH_LEQ", "", "BRANCH_GTE", "LEAF"], object)


class _Trees:
    """Lists the nodes that the roots lead to, in the order of their places in the table."""

    def __init__(self, words: Array, roots: Array, real: Any) -> None:
        self.roots, self._words, self._real = roots, words, real
        owners = np.full(words.size, -1, np.int32)
        places, trees = roots, np.arange(roots.size)
        while places.size:
            owners[places] = trees
            places = places[places % 2 == 0]
            children, first = np.unique(words[[places + 1, places + 2]], return_index=True)
            trees = np.tile(owners[places], 2)[first]
            places, trees = children[owners[children] < 0], trees[owners[children] < 0]
        reached = np.flatnonzero(owners >= 0)
        self.owners, self.branches, self.leaves = owners, reached[reached % 2 == 0], reached[reached % 2 == 1]

        self.features, negated = np.divmod(words[self.branches], 2)
        self.modes = np.where(negated, _GTE, _LEQ)
        bounds = self._numbers(self.branches + 3)
        self.splits = np.where(negated, -bounds, bounds)
        self.children = {"false": words[self.branches + 1], "true": words[self.branches + 2]}

        counts = words[self.leaves + 3]
        self.voters = np.repeat(self.leaves, counts)
        ordinals = np.arange(self.voters.size) - np.repeat(counts.cumsum() - counts, counts)
        votes = self.voters + 4 + (1 + real.itemsize // 4) * ordinals
        self.targets, self.weights = words[votes], self._numbers(votes + 1)

    def _numbers(self, places: Array) -> Array:
        words = self._words[places[:, None] + np.arange(self._real.itemsize // 4)]
        return np.asarray(words.view(self._real)).reshape(-1)


def ensemble(new: Replacement, x: str, words: str, roots: str, base: str, labels: str = "") -> str:
    attrs, base_values = new.attrs, new.array(base)
    trees = _Trees(new.array(words), new.array(roots)[: attrs["trees"]], base_values.dtype)
    aggregate, transform = attrs.get("aggregate", _AGGREGATES.index("SUM")), attrs["transform"]
    if attrs.get("keeps_type"):
        settings = {"aggregate_function": aggregate, "post_transform": _TRANSFORMS.index(transform)}
        return new.add("ai.onnx.ml.TreeEnsemble", x, n_targets=attrs["targets"], **settings, **_indexed(trees))
    listed = _listed(trees, "class" if labels else "target")
    listed |= {"base_values_as_tensor": base_values, "post_transform": transform}
    if labels:
        return new.add("ai.onnx.ml.TreeEnsembleClassifier", x, classlabels_int64s=_ints(new.array(labels)), **listed)
    listed |= {"n_targets": attrs["targets"], "aggregate_function": _AGGREGATES[aggregate]}
    return new.add("ai.onnx.ml.TreeEnsembleRegressor", x, **listed)


def _ints(values: Array) -> Any:
    return compact_list("q", values.astype(np.int64).tobytes())


def _indexed(trees: _Trees) -> dict[str, Any]:
    """Return the attributes of TreeEnsemble, in which branches and leaves are two lists and each leaf has one vote."""
    attrs = {"nodes_modes": trees.modes.astype(np.uint8), "nodes_splits": trees.splits, "leaf_weights": trees.weights}
    lists = {"tree_roots": trees.branches.searchsorted(trees.roots)}
    lists |= {"nodes_featureids": trees.features, "leaf_targetids": trees.targets}
    for side, places in trees.children.items():
        lists[f"nodes_{side}leafs"] = is_leaf = places % 2
        indices = np.where(is_leaf, trees.leaves.searchsorted(places), trees.branches.searchsorted(places))
        lists[f"nodes_{side}nodeids"] = indices
    return attrs | {name: _ints(values) for name, values in lists.items()}


def _listed(trees: _Trees, votes: str) -> dict[str, Any]:
    """Return the older operators' attributes, in which all nodes are one list and each tree starts with its root."""
    places = np.concatenate([trees.branches, trees.leaves])
    order = np.lexsort((~np.isin(places, trees.roots), trees.owners[places]))

    def by_node(of_branches: Array, of_leaves: int = 0) -> Array:
        return np.pad(of_branches, (0, trees.leaves.size), constant_values=of_leaves)[order]

    lists = {"nodes_treeids": trees.owners[places[order]], "nodes_nodeids": places[order]}
    lists |= {f"nodes_{side}nodeids": by_node(children) for side, children in trees.children.items()}
    lists |= {"nodes_featureids": by_node(trees.features), f"{votes}_ids": trees.targets}
    lists |= {f"{votes}_treeids": trees.owners[trees.voters], f"{votes}_nodeids": trees.voters}
    return {
        "nodes_modes": _MODES[by_node(trees.modes, _LEAF)].tolist(),
        "nodes_values_as_tensor": by_node(trees.splits),
        f"{votes}_weights_as_tensor": trees.weights,
        **{name: _ints(values) for name, values in lists.items()},
    }
