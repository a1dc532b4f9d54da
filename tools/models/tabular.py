"""Tabular models, trained on scikit-learn's bundled data and exported with each converter's defaults."""

import warnings
from typing import Any

import numpy as np


def table(name: str, missing: bool = False) -> tuple[Any, Any]:
    """The rows and the targets of a data set. With `missing`, a tenth of the values are NaN."""
    from sklearn import datasets

    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x = x.astype(np.float32)
    if missing:
        x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    return x, y


def export(estimator: Any, x: Any, y: Any) -> bytes:
    """Fit an estimator of scikit-learn, LightGBM or XGBoost, and return its ONNX file. The input is called X."""
    library = type(estimator).__module__.partition(".")[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator.fit(x, y)
        if library == "sklearn":
            from skl2onnx import to_onnx

            return to_onnx(estimator, x[:1]).SerializeToString()
        import onnxmltools
        from onnxmltools.convert.common.data_types import FloatTensorType

        convert = getattr(onnxmltools, f"convert_{library}")
        return convert(estimator, initial_types=[("X", FloatTensorType([None, x.shape[1]]))]).SerializeToString()
