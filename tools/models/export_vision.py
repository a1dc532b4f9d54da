"""Exports vision models: `python export_vision.py NAME FOLDER`, in the exporters' environment.

The weights are random and seeded. Batch norms have the statistics of photographs, so that activations keep their size.
"""

import os
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from skimage import data, transform
from torch import Tensor, nn

# torchvision's compiled operators do not load beside a CPU build of PyTorch. It imports once these are declared.
OPERATORS = torch.library.Library("torchvision", "DEF")
for name in ("nms", "qnms"):
    OPERATORS.define(f"{name}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
OPERATORS.define(
    "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, "
    "int sampling_ratio, bool aligned) -> Tensor"
)
# Tracing needs only results of the right form.
OPERATORS.impl("nms", lambda boxes, scores, overlap: scores.argsort(descending=True)[:100], "CPU")
OPERATORS.impl("roi_align", lambda x, rois, _, h, w, *rest: x.new_ones(len(rois), x.shape[1], h, w), "CPU")


def has_operators() -> bool:
    return True


def import_torchvision() -> ModuleType:
    import torchvision

    for module in ("torchvision.extension", "torchvision.ops.roi_align"):
        sys.modules[module]._has_ops = has_operators
    torchvision.ops._register_onnx_ops._register_custom_op()
    return torchvision


@cache
def photographs(size: int) -> Tensor:
    pictures = [transform.resize(picture, (size, size)) for picture in (data.astronaut(), data.coffee())]
    return torch.from_numpy(np.stack(pictures).transpose(0, 3, 1, 2).astype(np.float32))


def calibrated(network: nn.Module, size: int) -> nn.Module:
    network.eval()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.train().momentum = None
    network(photographs(size))
    return network.eval()


def save(network: nn.Module, size: int, folder: Path) -> None:
    example = (photographs(size)[:1],)
    network = calibrated(network, size)
    torch.onnx.export(network, example, folder / "model.onnx", input_names=["x"], opset_version=17, dynamo=False)


def yolo(folder: Path, nms: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=scratch)
        from ultralytics import YOLO, settings

        import_torchvision()
        settings.update(sync=False)
        model = YOLO("yolo11n.yaml")
        calibrated(model.model, 640)
        # Scores start near 0. Raised, they let a crowd of boxes pass the threshold.
        for head in model.model.model[-1].cv3 if nms else ():
            head[-1].bias.fill_(-2.0)
        model.model.pt_path = str(folder / "model.pt")
        model.export(format="onnx", nms=nms)


def torchvision_model(folder: Path, name: str, size: int, **options: object) -> None:
    network = import_torchvision().models.get_model(name, weights=None, weights_backbone=None, **options)
    for layer in network.modules():
        # In a batch of two, a pooled feature has next to no variance.
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps = 1e-2
    save(network, size, folder)


def efficientnet(folder: Path) -> None:
    import timm

    save(timm.create_model("efficientnet_lite0"), 224, folder)


class Detections(nn.Sequential):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        results = super().forward(x)
        return results.logits, results.pred_boxes


def rtdetr(folder: Path) -> None:
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    widths = [64, 128, 256, 512]
    backbone = RTDetrResNetConfig(depths=[2] * 4, hidden_sizes=widths, layer_type="basic", out_indices=[2, 3, 4])
    sizes = {"encoder_in_channels": widths[1:], "hidden_expansion": 0.5, "decoder_layers": 3, "num_labels": 80}
    config = RTDetrConfig(backbone_config=backbone, freeze_backbone_batch_norms=False, **sizes)
    save(Detections(RTDetrForObjectDetection(config)), 640, folder)


def dfine(folder: Path) -> None:
    from transformers import DFineConfig, DFineForObjectDetection, HGNetV2Config

    backbone = HGNetV2Config(
        hidden_sizes=[128, 256, 512, 1024],
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, 64, 256, 512],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=[64, 256, 512, 1024],
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3] * 4,
        use_learnable_affine_block=True,
        out_indices=[3, 4],
    )
    config = DFineConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        num_labels=80,
        **dict.fromkeys(["encoder_hidden_dim", "d_model"], 128),
        **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 512),
        encoder_in_channels=[512, 1024],
        feat_strides=[16, 32],
        encode_proj_layers=[1],
        hidden_expansion=0.34,
        depth_mult=0.5,
        decoder_in_channels=[128, 128],
        decoder_layers=3,
        num_feature_levels=2,
        decoder_n_points=[6, 6],
    )
    save(Detections(DFineForObjectDetection(config)), 640, folder)


RECIPES = {
    "yolo11n": partial(yolo, nms=False),
    "yolo11n_nms": partial(yolo, nms=True),
    "rtdetr": rtdetr,
    "dfine": dfine,
    "efficientnet_lite0": efficientnet,
    "deeplab": partial(torchvision_model, name="deeplabv3_mobilenet_v3_large", size=320),
    "ssdlite": partial(torchvision_model, name="ssdlite320_mobilenet_v3_large", size=320),
    "fasterrcnn": partial(
        torchvision_model, name="fasterrcnn_mobilenet_v3_large_320_fpn", size=320, box_score_thresh=0.01
    ),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        RECIPES[sys.argv[1]](Path(sys.argv[2]))
