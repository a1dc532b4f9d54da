"""A trained YOLOv8n at the default error, judged on faces that calibration did not see."""

import numpy as np
import pytest

import weebill
from tests.support import need
from tests.support.detectors import WITHOUT_FACES
from tests.support.fetching import model_path

data, Image, cv2 = need("skimage.data"), need("PIL.Image"), need("cv2")
pytestmark = [pytest.mark.native, pytest.mark.full]


def as_input(pixels):
    picture = Image.fromarray(pixels).convert("RGB").resize((320, 320), Image.Resampling.BILINEAR)
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255


def detections(model, x, least):
    """Each box as left, top, width and height, with its class and score. Classes do not suppress each other."""
    rows = model.run({"images": x})["output0"][0]
    boxes = np.concatenate([rows[:2] - rows[2:4] / 2, rows[2:4]]).T
    kept = [cv2.dnn.NMSBoxes(boxes, scores, least, 0.45) for scores in rows[4:]]
    return [(boxes[i], label, rows[4 + label, i]) for label, indices in enumerate(kept) for i in indices]


def test_it_keeps_detections_of_what_the_samples_lack(output):
    samples = [as_input(getattr(data, name)()) for name in WITHOUT_FACES]
    report = weebill.quantize_model(model_path("yolov8n"), samples, output, threads=1)
    assert report.measure == "boxes"
    assert report.size_after < 0.3 * report.size_before
    assert sum(layer.form == "int8" for layer in report.layers) >= 10
    original, ours = (weebill.load(path, threads=1) for path in (model_path("yolov8n"), output))
    count = 0
    for pixels in data.astronaut(), data.camera():
        for view in pixels, pixels[:, ::-1], pixels[:300, 100:400], pixels[20:420, :400]:
            x = as_input(np.ascontiguousarray(view))
            for first, second in (original, ours), (ours, original):
                others = detections(second, x, 0.2)
                for box, label, score in detections(first, x, 0.25):
                    twin = min(
                        [other for other in others if other[1] == label], key=lambda other: np.abs(other[0] - box).max()
                    )
                    assert np.abs(twin[0] - box).max() < 0.1 * box[2:].min()
                    assert abs(twin[2] - score) < 0.05
                    count += 1
    assert count >= 12
