"""Ensembles of decision trees. A pass replaces each with a Forest, whose tables are constants."""

from typing import Any

import numpy as np

from ...errors import InputError, ModelError, printable
from ...graph import Array, DType, Node
from ...lowering.forest import AGGREGATES, MODES, Branches, Votes, Voting, forest_tables, walk_forest
from ...lowering.typed import DOUBLE, cast
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT64, Tensor
from ..base import REQUIRED, Editor, Operator
from ..checks import choice
from .base import TRANSFORMS, Classifier, Tabular, as_table, table_shape, transformed

_LEAF = len(MODES)
_MOST_TARGETS = 1 << 20


class Ensemble(Tabular):
    def read(self) -> tuple[Branches, Votes, Array, dict[str, Any]]:
        """Return the branches, the votes, the roots, and the attributes of the Forest, with its `base` values."""
        raise NotImplementedError

    def own_form(self, dtype: "DType | None", editor: Editor) -> list[Node]:
        """`dtype` is the input's. Trees compute in float64 if it is that, or is not known."""
        real = DOUBLE if dtype is None or dtype == DOUBLE else FLOAT
        branches, votes, roots, attrs = self.read()
        targets, base = attrs["targets"], attrs.pop("base", ())
        if not 0 < targets <= _MOST_TARGETS or len(base) not in (0, targets):
            raise ModelError(f"it has {targets} targets and {len(base)} base values")
        _check_range("a vote's target", votes.targets, targets)
        _check_range("a feature", branches.features, 1 << 29)
        words, starts, steps = forest_tables(branches, votes, roots, real)
        attrs |= {"trees": len(roots), "steps": steps, "features": int(branches.features.max(initial=0)) + 1}
        tables = [words, starts, np.array(base if len(base) else [0] * targets, real)]
        tables += [self.labels] if isinstance(self, Classifier) else []
        inputs = [*self.node.inputs, *map(editor.constant, tables)]
        return [Node("weebill.Forest", inputs, self.node.outputs, attrs, self.node.name)]

    def tracks(self, count: int) -> Array:
        name = "nodes_missing_value_tracks_true"
        return self.listed(name, bool, count) if len(self.attrs[name]) else np.zeros(count, bool)


def _check_range(what: str, indices: Array, stop: "int | Array") -> None:
    for index in indices[(indices < 0) | (indices >= stop)][:1]:
        raise ModelError(f"{what} has the index {index}, which is out of range")


class TreeEnsemble(Ensemble):
    names = ("ai.onnx.ml.TreeEnsemble",)
    attributes = {
        **dict.fromkeys(["leaf_targetids", "leaf_weights", "n_targets", "tree_roots"], REQUIRED),
        **dict.fromkeys(["nodes_featureids", "nodes_modes", "nodes_splits"], REQUIRED),
        **{f"nodes_{side}{name}": REQUIRED for side in ("true", "false") for name in ("leafs", "nodeids")},
        **dict.fromkeys(["membership_values", "nodes_hitrates", "nodes_missing_value_tracks_true"], ()),
        **{"aggregate_function": 1, "post_transform": 0},
    }

    def read(self) -> tuple[Branches, Votes, Array, dict[str, Any]]:
        modes, targets = self.listed("nodes_modes", INT64), self.listed("leaf_targetids", INT64)
        count, leaves, roots = modes.size, targets.size, self.listed("tree_roots", INT64)
        _check_range("a mode", modes, len(MODES))
        _check_range("a root", roots, count)
        _check_range("aggregate_function", np.array([self.attrs["aggregate_function"]]), len(AGGREGATES))
        _check_range("post_transform", np.array([self.attrs["post_transform"]]), len(TRANSFORMS))
        sides = []
        for side in ("true", "false"):
            places, ends = (
                self.listed(f"nodes_{side}nodeids", INT64, count),
                self.listed(f"nodes_{side}leafs", bool, count),
            )
            _check_range("a child", places, np.where(ends, leaves, count))
            sides.append(np.where(ends, ~places, places))
        yes, no = sides
        features, splits = self.listed("nodes_featureids", INT64, count), self.listed("nodes_splits", DOUBLE, count)
        branches = Branches(
            features, modes, splits, self.tracks(count), yes, no, self.listed("membership_values", DOUBLE)
        )
        votes = Votes(leaves, np.arange(leaves), targets, self.listed("leaf_weights", DOUBLE, leaves))
        attrs = {"targets": self.attrs["n_targets"], "aggregate": self.attrs["aggregate_function"], "keeps_type": 1}
        transform = TRANSFORMS[self.attrs["post_transform"]]
        return branches, votes, roots, attrs | {"transform": transform}


def _listed_attributes(votes: str) -> dict[str, Any]:
    names = [f"{votes}_{name}" for name in ("ids", "nodeids", "treeids", "weights", "weights_as_tensor")]
    names += [f"nodes_{name}ids" for name in ("falsenode", "feature", "node", "tree", "truenode")]
    names += [
        f"{name}{form}" for name in ("base_values", "nodes_hitrates", "nodes_values") for form in ("", "_as_tensor")
    ]
    return dict.fromkeys([*names, "nodes_missing_value_tracks_true", "nodes_modes"], ()) | {"post_transform": "NONE"}


class _ListedEnsemble(Ensemble):
    """The form before ai.onnx.ml 5, in which branches and leaves are one list, and are named by a tree and a number."""

    def read_nodes(self, votes: str) -> tuple[Branches, Votes, Array]:
        trees = self.listed("nodes_treeids", INT64)
        numbers, count = self.listed("nodes_nodeids", INT64, trees.size), trees.size
        known = {f"BRANCH_{name}": mode for mode, name in enumerate(MODES[:-1])} | {"LEAF": _LEAF}
        if unknown := set(self.attrs["nodes_modes"]) - known.keys():
            raise ModelError(f"{printable(repr(unknown.pop()))} is not the mode of a node")
        modes = np.fromiter(map(known.get, self.attrs["nodes_modes"]), np.int8)
        if not count or modes.size != count:
            raise ModelError(f"it has {count} nodes and {modes.size} modes")
        keys = _keys(trees, numbers)
        order = keys.argsort(kind="stable")
        keys, forks = keys[order], modes != _LEAF
        if (keys[1:] == keys[:-1]).any():
            raise ModelError("two nodes of a tree have one number")
        # A branch is known by its place among the branches, and a leaf by the complement of its place among the leaves.
        places = np.where(forks, forks.cumsum() - 1, -(~forks).cumsum())

        def find(trees: Array, numbers: Array) -> Array:
            wanted = _keys(trees, numbers)
            found = keys.searchsorted(wanted).clip(0, count - 1)
            for lost in np.flatnonzero(keys[found] != wanted)[:1]:
                raise ModelError(f"tree {trees[lost]} has no node {numbers[lost]}")
            return np.asarray(places[order[found]])

        yes, no = (find(trees[forks], self.listed(f"nodes_{s}nodeids", INT64, count)[forks]) for s in ("true", "false"))
        features, splits = self.listed("nodes_featureids", INT64, count), self.listed("nodes_values", DOUBLE, count)
        branches = Branches(
            features[forks], modes[forks], splits[forks], self.tracks(count)[forks], yes, no, splits[:0]
        )
        targets = self.listed(f"{votes}_ids", INT64)
        leaves = ~find(*[self.listed(f"{votes}_{name}", INT64, targets.size) for name in ("treeids", "nodeids")])
        weights = self.listed(f"{votes}_weights", DOUBLE, targets.size)
        leaf_votes = Votes(count - len(yes), *[part[leaves >= 0] for part in (leaves, targets, weights)])
        return branches, leaf_votes, places[np.sort(np.unique(trees, return_index=True)[1])]


def _keys(trees: Array, numbers: Array) -> Array:
    _check_range("a tree", trees, 1 << 31)
    _check_range("a node", numbers, 1 << 31)
    return np.asarray(trees << 32 | numbers)


class TreeEnsembleRegressor(_ListedEnsemble):
    names = ("ai.onnx.ml.TreeEnsembleRegressor",)
    attributes = {**_listed_attributes("target"), "aggregate_function": "SUM", "n_targets": 1}
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.aggregate = AGGREGATES.index(choice(self.attrs, "aggregate_function", *AGGREGATES))
        self.after = self.transform()

    def read(self) -> tuple[Branches, Votes, Array, dict[str, Any]]:
        attrs = {"targets": self.attrs["n_targets"], "aggregate": self.aggregate, "transform": self.after}
        branches, votes, roots = self.read_nodes("target")
        if self.attrs["n_targets"] == 1:
            votes = _without_repeats(votes)
        return branches, votes, roots, attrs | {"base": self.listed("base_values", DOUBLE)}


def _without_repeats(votes: Votes) -> Votes:
    """Count a leaf's equal votes once. For `decision_leaf` and `decision_path`, skl2onnx lists one for each class."""
    order = np.lexsort((votes.weights, votes.targets, votes.leaves))
    columns = [column[order] for column in (votes.leaves, votes.targets, votes.weights)]
    is_new = np.ones(order.size, bool)
    is_new[1:] = np.any([column[1:] != column[:-1] for column in columns], 0)
    kept = np.sort(order[is_new])
    return Votes(votes.leaf_count, votes.leaves[kept], votes.targets[kept], votes.weights[kept])


class TreeEnsembleClassifier(Classifier, _ListedEnsemble):
    names = ("ai.onnx.ml.TreeEnsembleClassifier",)
    attributes = {**_listed_attributes("class"), "classlabels_int64s": (), "classlabels_strings": ()}
    labels_name = "classlabels_int64s"

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.after = self.transform()

    def read(self) -> tuple[Branches, Votes, Array, dict[str, Any]]:
        branches, votes, roots = self.read_nodes("class")
        base = self.listed("base_values", DOUBLE)
        attrs = {"targets": len(self.labels), "transform": self.after, "base": base}
        if len(self.labels) == 2 and not votes.targets.any():
            # Exporters give the votes for the second of two classes as the first's. They are probabilities if none is
            # negative, unless a transform is to make probabilities of them. The class with the larger score wins.
            are_probabilities = self.after in ("NONE", "PROBIT") and bool((votes.weights >= 0).all())
            total = float(are_probabilities)
            attrs |= {"targets": 1, "base": base[:1], "binary": (total, total / 2)}
        return branches, votes, roots, attrs


class Forest(Operator):
    """Inputs: the rows; the two tables of `forest_tables`; a base value for each target; a classifier's labels.

    The outputs are a classifier's labels, and the scores. They are float32, or with `keeps_type` of the rows' type.
    """

    names = ("weebill.Forest",)
    attributes = {
        **dict.fromkeys(["features", "steps", "targets", "transform", "trees"], REQUIRED),
        **{"aggregate": AGGREGATES.index("SUM"), "binary": None, "keeps_type": 0},
    }
    arity = (4, 5)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.voting = Voting(*[self.attrs[name] for name in Voting._fields])
        self.output_types = (INT64,) * (len(node.inputs) - 4) + (0 if self.attrs["keeps_type"] else FLOAT,)

    def plan(
        self, builder: Builder, x: Tensor, words: Tensor, roots: Tensor, base: Tensor, classes: Tensor | None = None
    ) -> list[Tensor]:
        shape, transform = table_shape(x), self.attrs["transform"]
        if shape[1] < self.voting.features:
            raise InputError(f"input has {shape[1]} features, but the trees read {self.voting.features}")
        dtype = x.dtype if self.attrs["keeps_type"] else FLOAT
        scores, labels = walk_forest(
            builder, self.voting, as_table(builder, x, base.dtype), words, roots, base, classes
        )
        scores = cast(builder, transformed(builder, scores, transform), dtype)
        return [scores] if labels is None else [labels, scores]
