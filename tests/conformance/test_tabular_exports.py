"""Default exports of scikit-learn, LightGBM and XGBoost give ONNX Runtime's results."""

import pickle

import numpy as np
import pytest

import weebill
from tests.support import need, run_peer
from tools.models.tabular import export, table

pytestmark = pytest.mark.native

need("skl2onnx")
TREES = {"n_estimators": 11, "random_state": 0}
BOOSTED = TREES | {"n_jobs": 1}


def make(*steps):
    """A step is a class's path, or that and its options. More than one make a pipeline."""
    parts = []
    for step in steps:
        path, options = (step, {}) if isinstance(step, str) else step
        module, _, name = path.rpartition(".")
        parts.append(
            getattr(need(module if module in ("lightgbm", "xgboost") else f"sklearn.{module}"), name)(**options)
        )
    return need("sklearn.pipeline").make_pipeline(*parts) if len(parts) > 1 else parts[0]


def assert_matches(model, feed):
    results = pickle.loads(pickle.dumps(weebill.load(model))).run(feed)
    for got, want in zip(results.values(), run_peer(model, feed), strict=True):
        assert type(got) is type(want)
        if isinstance(want, list) and isinstance(want[0], np.ndarray):
            got, want = np.hstack(got), np.hstack(want)
        elif isinstance(want, list):
            assert [sorted(row) for row in got] == [sorted(row) for row in want]
            got, want = (np.array([[row[key] for key in sorted(row)] for row in rows]) for rows in (got, want))
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=0, atol=5e-5 * np.abs(want).max())
        else:
            np.testing.assert_array_equal(got, want)


SCALED = "preprocessing.StandardScaler"
CLASSIFIERS = {
    "forest": [("ensemble.RandomForestClassifier", TREES)],
    "boosting": [("ensemble.GradientBoostingClassifier", TREES)],
    "adaboost": [("ensemble.AdaBoostClassifier", TREES)],
    "logistic": [SCALED, "linear_model.LogisticRegression"],
    "ridge": ["preprocessing.MinMaxScaler", "linear_model.RidgeClassifier"],
    "linear svm": ["svm.LinearSVC"],
    "svm": [SCALED, "svm.SVC"],
    "svm with probabilities": [SCALED, ("svm.SVC", {"probability": True, "kernel": "poly"})],
    "bayes": ["preprocessing.Normalizer", "naive_bayes.GaussianNB"],
    "neighbours": [SCALED, ("decomposition.PCA", {"n_components": 3}), "neighbors.KNeighborsClassifier"],
    "perceptron": [SCALED, ("neural_network.MLPClassifier", {"max_iter": 5})],
    "imputed, missing": ["impute.SimpleImputer", ("tree.DecisionTreeClassifier", {"random_state": 0})],
    "forest, missing": [("ensemble.RandomForestClassifier", TREES)],
    "histograms, missing": [("ensemble.HistGradientBoostingClassifier", {"max_iter": 5})],
    "lightgbm, missing": [("lightgbm.LGBMClassifier", BOOSTED | {"verbose": -1})],
    "xgboost, missing": [("xgboost.XGBClassifier", BOOSTED)],
}
REGRESSORS = {
    "extra trees": [("ensemble.ExtraTreesRegressor", TREES)],
    "boosting": [("ensemble.GradientBoostingRegressor", TREES)],
    "linear": ["preprocessing.Binarizer", "linear_model.LinearRegression"],
    "svm": ["svm.SVR"],
    "one class": [("svm.OneClassSVM", {"kernel": "sigmoid"})],
    "lightgbm, missing": [("lightgbm.LGBMRegressor", BOOSTED | {"verbose": -1})],
    "xgboost, missing": [("xgboost.XGBRegressor", BOOSTED)],
}


@pytest.mark.parametrize("data", ["wine", "breast_cancer"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(name, data):
    x, y = table(data, "missing" in name)
    labels = np.array(["tawny", "ruby", "rosé"])[y] if data == "wine" and "xgboost" not in name else y
    model = export(make(*CLASSIFIERS[name]), x[::2], labels[::2])
    assert_matches(model, {"X": x[1::2]})
    assert_matches(model, {"X": x[1:2]})


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressors(name):
    x, y = table("diabetes", "missing" in name)
    assert_matches(export(make(*REGRESSORS[name]), x[::2], y[::2]), {"X": x[1::2]})


@pytest.mark.parametrize("encoder", ["OneHotEncoder", "OrdinalEncoder"])
def test_columns_of_strings(rng, encoder):
    x = rng.choice(["red", "green", "blue", "größer"], (60, 3))
    model = export(make(f"preprocessing.{encoder}", "linear_model.LogisticRegression"), x, x[:, 0])
    assert_matches(model, {"X": x.astype(object)})


def test_several_targets_give_a_sequence():
    x, y = table("iris")
    each = make(("multioutput.MultiOutputClassifier", {"estimator": make("linear_model.LogisticRegression")}))
    assert_matches(export(each, x, np.stack([y, y > 0], 1)), {"X": x})


def test_categories_in_lightgbm(rng):
    x = rng.integers(0, 12, (600, 2)).astype(np.float32)
    options = BOOSTED | {"verbose": -1, "min_data_per_group": 5, "categorical_column": [0]}
    model = export(make(("lightgbm.LGBMClassifier", options)), x, np.isin(x[:, 0], [1, 4, 7]) + 0)
    assert b"BRANCH_EQ" in model
    x[::7] = np.nan
    assert_matches(model, {"X": x})


def test_a_forest_of_doubles_and_one_with_long_lists():
    x, y = table("digits")
    forest = make(("ensemble.RandomForestRegressor", TREES))
    model = need("onnx").load_from_string(export(forest, x.astype(np.float64), y))
    model.graph.output[0].type.Clear()  # The converter declares double, but ONNX gives float.
    (got,) = weebill.load(model.SerializeToString()).run({"X": x.astype(np.float64)}).values()
    np.testing.assert_allclose(got[:, 0], forest.predict(x), atol=1e-5)


def test_a_forest_with_named_classes_is_one_kernel():
    x, y = table("iris")
    model = weebill.load(export(make(*CLASSIFIERS["forest"]), x, np.array(["a", "b", "c"])[y]))
    assert [step.kernel for step in model._engine.profile({"X": x})] == ["forest"]
    assert [value.shape if isinstance(value, np.ndarray) else value for value in model.run({"X": x[:0]}).values()] == [
        (0,),
        [],
    ]


@pytest.mark.parametrize("kind", ["tree.DecisionTreeClassifier", "ensemble.ExtraTreesClassifier"])
def test_the_leaves_that_rows_reach(kind):
    x, y = table("iris")
    options = {"n_estimators": 3} if "ensemble" in kind else {}
    estimator = make((kind, options)).fit(x, y)
    model = need("skl2onnx").to_onnx(estimator, x[:1], options={"decision_leaf": True, "zipmap": False})
    leaves = weebill.load(model.SerializeToString()).run({"X": x})["decision_leaf"]
    np.testing.assert_array_equal(leaves, estimator.apply(x).reshape(len(x), -1))


@pytest.mark.parametrize(
    "step",
    [("lightgbm.LGBMClassifier", {"verbose": -1}), ("xgboost.XGBClassifier", {})],
    ids=["lightgbm", "xgboost"],
)
def test_one_boosted_tree_agrees_with_its_library(step):
    """All its leaves may be positive. ONNX Runtime then gives labels that contradict its own probabilities."""
    x, y = table("iris")
    path, options = step
    estimator = make((path, options | {"n_estimators": 1, "n_jobs": 1}))
    labels, _ = weebill.load(export(estimator, x, (y > 0) + 0)).run({"X": x}).values()
    np.testing.assert_array_equal(labels, estimator.predict(x))
