"""Whole models, a file for each kind. They need tools/setup/requirements/wide_exporters.txt."""

import torch

torch.set_num_threads(1)

# PyPI's torchvision has no compiled operators for a CPU build of PyTorch. To import it, their schemas are enough.
_library = torch.library.Library("torchvision", "FRAGMENT")
for _name in "nms", "qnms":
    _library.define(f"{_name}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
