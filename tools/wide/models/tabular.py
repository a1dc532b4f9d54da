"""scikit-learn pipelines, at one row unless the name says otherwise."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from skl2onnx import to_onnx
from sklearn import base, datasets, decomposition, ensemble, impute, linear_model, neighbors, neural_network, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ..cases import Case, case
from ..usage import Use


def pipeline(*steps: Any, rows: int = 1, dtype: DTypeLike = np.float32, zipmap: bool = False) -> Case:
    np.random.seed(0)
    x, y = datasets.make_classification(600, 20, n_informative=8, n_classes=3, random_state=0)
    x = x.astype(dtype)
    fitted = make_pipeline(StandardScaler(), *steps).fit(x, y)
    options = {"zipmap": zipmap} if base.is_classifier(fitted) else None
    return Case(to_onnx(fitted, x[:1], options=options, target_opset={"": 18, "ai.onnx.ml": 3}), {"X": x[:rows]}, Use())


case(pipeline, "sk_logistic", linear_model.LogisticRegression())
case(pipeline, "sk_ridge", linear_model.Ridge())
case(pipeline, "sk_svc", svm.SVC())
case(pipeline, "sk_svc_probability", svm.SVC(probability=True))
case(pipeline, "sk_svr", svm.SVR())
case(pipeline, "sk_knn", neighbors.KNeighborsClassifier())
case(pipeline, "sk_mlp", neural_network.MLPClassifier(max_iter=20))
case(pipeline, "sk_pca_logistic", impute.SimpleImputer(), decomposition.PCA(8), linear_model.LogisticRegression())
case(pipeline, "sk_isolation", ensemble.IsolationForest(n_estimators=30))
case(pipeline, "sk_boosting", ensemble.GradientBoostingClassifier(n_estimators=30))
case(pipeline, "sk_forest_zipmap", ensemble.RandomForestClassifier(30), zipmap=True)
case(pipeline, "sk_svc_b256", svm.SVC(), rows=256)
case(pipeline, "sk_mlp_f64", neural_network.MLPRegressor(max_iter=20), dtype=np.float64)
