"""What tools/compare times besides whole test models: detectors on a photograph, suppression alone, and a forest."""

from pathlib import Path

import numpy as np

import weebill
from weebill.graph import Graph, Node, ValueInfo
from weebill.onnx.file import ModelFile
from weebill.onnx.writer import model_bytes

from ..models import catalog, exports, tabular
from ..models.catalog import Feed

NAMES = (*exports.VISION, "nms_30", "nms_1000", "nms_20000", "forest_1", "forest_10000")
RANKED = ("yolo11n_nms", "rtdetr", "dfine", "ssdlite", "fasterrcnn")
"""Their outputs have a row for each detection, and rows whose scores nearly tie may change places."""


def workload(name: str) -> tuple[Path, Feed]:
    if name in exports.VISION:
        path = exports.model_file(name)
        (info,) = weebill.load(path).inputs
        return path, {info.name: photograph(info.shape[2])}
    kind, count = name.split("_")
    model, feed = (_suppression if kind == "nms" else _forest)(int(count))
    path = catalog.CACHE / "models" / f"{name}.onnx"
    catalog._store(path, model)
    return path, feed


def in_order(detections: np.ndarray) -> np.ndarray:
    """An output of a ranked model, with each column sorted."""
    return np.sort(detections, max(detections.ndim - 2, 0))


def photograph(size: int) -> np.ndarray:
    from skimage import data, transform

    return np.ascontiguousarray(transform.resize(data.astronaut(), (size, size)).transpose(2, 0, 1)[None], np.float32)


def _suppression(count: int) -> tuple[bytes, Feed]:
    """Boxes as a detector gives them: ten around each object. Their number is free, as it is after a threshold."""
    random = np.random.default_rng(0)
    centres = random.uniform(0, 640, (count // 10, 2)).repeat(10, 0) + random.normal(0, 3, (count, 2))
    sides = random.uniform(20, 80, (count // 10, 2)).repeat(10, 0) + random.normal(0, 3, (count, 2))
    boxes = np.concatenate([centres - sides / 2, centres + sides / 2], 1)
    feed = {"boxes": boxes[None].astype(np.float32), "scores": random.random((1, 1, count), np.float32)}
    limits = {"most": np.int64([1 << 30]), "overlap": np.float32([0.5]), "least": np.float32([0.05])}
    floats = np.dtype(np.float32)
    inputs = [ValueInfo("boxes", floats, (1, "boxes", 4)), ValueInfo("scores", floats, (1, 1, "boxes"))]
    node = Node("NonMaxSuppression", [*feed, *limits], ["kept"])
    graph = Graph([node], inputs, [ValueInfo("kept", np.dtype(np.int64), ("kept", 3))], limits)
    return model_bytes(ModelFile(graph, {"": 17})), feed


def _forest(rows: int) -> tuple[bytes, Feed]:
    """scikit-learn's default forest of 100 trees on its digits, with the ZipMap of a default export."""
    from sklearn.ensemble import RandomForestClassifier

    x, y = tabular.table("digits")
    model = tabular.export(RandomForestClassifier(random_state=0), x[::2], y[::2])
    return model, {"X": np.random.default_rng(0).choice(x[1::2], rows)}
