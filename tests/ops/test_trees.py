from contextlib import suppress

import numpy as np
import pytest

import weebill
from tests.support import normal, one_node, run, run_op, run_peer
from weebill import limits

REGRESSOR = "ai.onnx.ml.TreeEnsembleRegressor"
TESTS = {
    "LEQ": np.less_equal,
    "LT": np.less,
    "GTE": np.greater_equal,
    "GT": np.greater,
    "EQ": np.equal,
    "NEQ": np.not_equal,
}
VALUES = np.float32([-np.inf, -1, -0.0, 0, 1e-45, 1, 1.0000001, np.inf, np.nan])
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
    "n_targets": 1,
}


def random_forest(rng, trees, depth=4):
    """Whole trees, in which node n has the children 2n + 1 and 2n + 2. Each leaf votes for two of three targets."""
    count, branches = 2 ** (depth + 1) - 1, 2**depth - 1
    numbers, owners = np.tile(np.arange(count), trees), np.repeat(np.arange(trees), count)
    leaves = np.repeat(np.flatnonzero(numbers >= branches), 2)
    lists = {
        "nodes_treeids": owners,
        "nodes_nodeids": numbers,
        "nodes_featureids": rng.integers(0, 4, numbers.size),
        "nodes_modes": np.where(numbers < branches, rng.choice([f"BRANCH_{t}" for t in TESTS], numbers.size), "LEAF"),
        "nodes_values": rng.choice(VALUES, numbers.size),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, numbers.size),
        "nodes_truenodeids": 2 * numbers + 1,
        "nodes_falsenodeids": 2 * numbers + 2,
        "target_treeids": owners[leaves],
        "target_nodeids": numbers[leaves],
        "target_ids": (leaves + np.arange(leaves.size) % 2) % 3,
        "target_weights": normal(rng, leaves.size),
    }
    return lists, count


def walked(lists, count, row, combine):
    votes = [[], [], []]
    for root in range(0, len(lists["nodes_modes"]), count):
        at = root
        while lists["nodes_modes"][at] != "LEAF":
            value = row[lists["nodes_featureids"][at]]
            passes = TESTS[lists["nodes_modes"][at][7:]](value, lists["nodes_values"][at])
            passes |= np.isnan(value) and lists["nodes_missing_value_tracks_true"][at] == 1
            at = root + lists["nodes_truenodeids" if passes else "nodes_falsenodeids"][at]
        for vote in np.flatnonzero(lists["target_treeids"] * count + lists["target_nodeids"] == at):
            votes[lists["target_ids"][vote]].append(lists["target_weights"][vote])
    return [combine(weights) if weights else 0 for weights in votes]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("trees", "aggregate"), [(1, "MIN"), (8, "MAX"), (9, "AVERAGE"), (40, "SUM")])
def test_every_test_with_every_kind_of_value(rng, dtype, trees, aggregate):
    lists, count = random_forest(rng, trees)
    x = rng.choice(VALUES, (35, 5)).astype(dtype)
    combine = {"MIN": min, "MAX": max, "SUM": sum, "AVERAGE": lambda weights: sum(weights) / trees}[aggregate]
    attrs = {name: values.tolist() for name, values in lists.items()}
    got = run_op(REGRESSOR, x, **attrs, n_targets=3, aggregate_function=aggregate, base_values=[1.0, 2.0, 3.0])
    assert got.dtype == np.float32
    np.testing.assert_allclose(got - [1, 2, 3], [walked(lists, count, row, combine) for row in x], atol=1e-5)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
def test_transforms_match_the_peer(transform):
    attrs = STUMP | {"target_ids": [0, 1], "target_weights": [0.3, 0.4], "n_targets": 3}
    model, feed = one_node(REGRESSOR, np.float32([[0, 0], [0, 1]]), **attrs, post_transform=transform)
    np.testing.assert_allclose(run(model, feed)[0], run_peer(model, feed)[0], atol=1e-4)


def test_integers_one_row_and_a_tree_that_is_one_leaf():
    assert run_op(REGRESSOR, np.int64([5, 1]), **STUMP).tolist() == [[2]]
    leaf = {
        name: values[1:2] if "nodes_" in name else values[:1] for name, values in STUMP.items() if name != "n_targets"
    }
    assert run_op(REGRESSOR, np.float32([[3]]), **leaf).tolist() == [[1]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "leads back"),
        ({"nodes_modes": ["BRANCH_LT", "BRANCH_EQ", "LEAF"]}, "leads back"),
        ({"nodes_falsenodeids": [7, 0, 0]}, "tree 0 has no node 7"),
        ({"nodes_falsenodeids": [-1, 0, 0]}, "index -1"),
        ({"nodes_nodeids": [0, 1, 1]}, "one number"),
        ({"nodes_featureids": [-3, 0, 0]}, "a feature has the index -3"),
        ({"nodes_featureids": [1 << 40, 0, 0]}, "a feature has the index"),
        ({"nodes_values": [0.5]}, "must be a list of 3 values"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "not the mode of a node"),
        ({"target_ids": [0, 1]}, "target has the index 1"),
        ({"target_treeids": [0, 4]}, "tree 4 has no node 2"),
        ({"n_targets": 1 << 50}, "targets"),
        ({"base_values": [1.0, 2.0]}, "2 base values"),
    ],
)
def test_a_damaged_tree_is_refused_at_load(damage, message):
    with pytest.raises(weebill.ModelError, match=f"TreeEnsembleRegressor.*{message}"):
        weebill.load(one_node(REGRESSOR, np.float32([[0, 1]]), **STUMP | damage)[0])


def test_random_damage_gives_an_error_or_an_answer(rng):
    lists, answers = random_forest(rng, 3, 2)[0], 0
    for _ in range(300):
        attrs = {name: values.tolist() for name, values in lists.items()}
        for name in rng.choice([name for name in attrs if name.endswith("ids")], 2):
            attrs[name][rng.integers(len(attrs[name]))] = int(rng.choice([-1, 0, 1, 2, 3, 6, 7, 1 << 31, 1 << 62]))
        with suppress(weebill.ModelError, weebill.InputError):
            assert run_op(REGRESSOR, normal(rng, 3, 4), **attrs, n_targets=3).shape == (3, 3)
            answers += 1
    assert 0 < answers < 300


def test_too_few_features():
    with pytest.raises(weebill.InputError, match="input has 1 features, but the trees read 2"):
        run_op(REGRESSOR, np.float32([[0]]), **STUMP)


def test_a_large_forest_is_within_the_limit_on_fields(rng, monkeypatch):
    attrs = {name: values.tolist() for name, values in random_forest(rng, 5, 9)[0].items()}
    model, feed = one_node(REGRESSOR, normal(rng, 20, 4), **attrs, n_targets=3)
    monkeypatch.setattr(limits, "FIELDS", sum(map(len, attrs.values())) // 3)
    np.testing.assert_allclose(run(model, feed)[0], run_peer(model, feed)[0], atol=1e-5)


def test_one_target_counts_the_equal_votes_of_a_leaf_once():
    votes = {"target_treeids": [0] * 6, "target_nodeids": [1, 2] * 3, "target_ids": [0] * 6}
    weights = [3.0, 1.0, 3.0, 2.0, 3.0, 4.0]
    got = run_op(REGRESSOR, np.float32([[0, 0], [0, 1]]), **STUMP | votes | {"target_weights": weights})
    assert got.tolist() == [[3], [7]]


def logistic(x):
    return 1 / (1 + np.exp(-np.float64(x)))


def test_one_target_takes_its_transform():
    got = run_op(REGRESSOR, np.float32([[0, 0], [0, 1]]), **STUMP, post_transform="LOGISTIC")
    np.testing.assert_allclose(got[:, 0], logistic([1, 2]), rtol=1e-5)


@pytest.mark.parametrize(
    ("transform", "leaves", "probabilities"),
    [
        ("LOGISTIC", [0.3, 2.0], logistic([0.3, 2.0])),
        ("LOGISTIC", [-0.3, 0.2], logistic([-0.3, 0.2])),
        ("SOFTMAX", [0.3, 2.0], logistic([0.6, 4.0])),
        ("NONE", [0.3, 0.8], np.array([0.3, 0.8])),
    ],
)
def test_the_label_of_two_classes_is_the_more_probable(transform, leaves, probabilities):
    attrs = {name.replace("target", "class"): values for name, values in STUMP.items() if name != "n_targets"}
    attrs |= {"class_weights": leaves, "classlabels_int64s": [0, 1], "post_transform": transform}
    labels, scores = run_op("ai.onnx.ml.TreeEnsembleClassifier", np.float32([[0, 0], [0, 1]]), outputs=2, **attrs)
    np.testing.assert_allclose(scores, np.stack([1 - probabilities, probabilities], 1), rtol=1e-5)
    np.testing.assert_array_equal(labels, probabilities > 0.5)
