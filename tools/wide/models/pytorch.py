"""Networks in PyTorch: their usual layers, and their export."""

import io
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from ...models.catalog import Feed
from ..arrays import Array
from ..cases import Case, case
from ..usage import Use

Recipe = tuple[nn.Module, Feed | Array] | tuple[nn.Module, Feed | Array, dict[str, Any]]
"""A network and its feed. A dict may give the `free` axes of each input, the `state` inputs, and fields of `Use`."""


class Net(nn.Module):
    """`Net(function, name=layer, ...)` calls `function(self, *inputs)`."""

    def __init__(self, function: Callable[..., Any], **parts: Any) -> None:
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, list):
                part = nn.ModuleList(part)
            setattr(self, name, nn.Parameter(part) if torch.is_tensor(part) else part)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self, *inputs)


def exported(
    recipe: Callable[[], Recipe], name: str = "", both: bool = False, dynamo: bool = False
) -> Callable[[], Recipe]:
    """Add a network as TorchScript's exporter writes it, or `dynamo`'s. `both` adds the latter as NAME_dynamo."""
    name = name or recipe.__name__
    case(_export, name, recipe, dynamo)
    if both:
        case(_export, f"{name}_dynamo", recipe, True)
    return recipe


twice = partial(exported, both=True)


def _export(recipe: Callable[[], Recipe], dynamo: bool) -> Case:
    torch.manual_seed(0)
    net, feed, *rest = recipe()
    feed, use = feed if isinstance(feed, dict) else {"x": feed}, rest[0] if rest else {}
    free, state = use.pop("free", {}), {f"next_{name}": name for name in use.pop("state", [])}
    inputs = tuple(map(torch.from_numpy, feed.values()))
    with torch.no_grad():
        results = _calibrate(net.eval(), inputs)
        count = len(results) if isinstance(results, tuple | list) else 1
        names = {"input_names": list(feed), "output_names": [*(f"y{i}" for i in range(count - len(state))), *state]}
        if dynamo:
            shapes = tuple(dict.fromkeys(free.get(name, []), torch.export.Dim.DYNAMIC) for name in feed)
            outer = Net(lambda m, *x: m.net(*x), net=net).eval()
            shapes = (shapes,) if free else None
            model = torch.onnx.export(
                outer, inputs, dynamo=True, dynamic_shapes=shapes, verbose=False, **names
            ).model_proto
        else:
            axes, file = {name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in free.items()}, io.BytesIO()
            torch.onnx.export(net, inputs, file, dynamo=False, dynamic_axes=axes, opset_version=17, **names)
            model = onnx.load_from_string(file.getvalue())
    return Case(model, {x.name: feed[x.name] for x in model.graph.input}, Use(state=state, **use))


def _calibrate(net: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
    """Run the network once, and fit its batch norms so that activations neither vanish nor explode."""

    def fit(norm: Any, arguments: tuple[Tensor]) -> None:
        x = arguments[0].transpose(0, 1).flatten(1)
        if x.shape[1] > 8:
            norm.running_mean.copy_(x.mean(1))
            norm.running_var.copy_(x.var(1) + 0.02)

    hooks = []
    for norm in net.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            norm.weight.uniform_(0.4, 0.8)
            norm.bias.normal_(0.2, 0.2)
            hooks.append(norm.register_forward_pre_hook(fit))
    results = net(*inputs)
    for hook in hooks:
        hook.remove()
    return results


def utterance(x: Array, axis: int) -> tuple[Array, dict[str, Any]]:
    """The feed and the use of a network whose one input has another length in each call."""
    return x, {"free": {"x": [axis]}, "lengths": {"x": axis}}


def block(
    in_channels: int,
    out_channels: int,
    kernel: int = 1,
    stride: int = 1,
    groups: int = 1,
    act: nn.Module | None = None,
    dims: int = 2,
) -> nn.Module:
    """A convolution, its batch norm, and an activation, which is ReLU by default."""
    convolution = getattr(nn, f"Conv{dims}d")(
        in_channels, out_channels, kernel, stride, kernel // 2, groups=groups, bias=False
    )
    return nn.Sequential(convolution, getattr(nn, f"BatchNorm{dims}d")(out_channels), act or nn.ReLU())


def residual(*layers: nn.Module) -> Net:
    return Net(lambda m, x: x + m.body(x), body=nn.Sequential(*layers))


def apply(function: Callable[[Tensor], Tensor]) -> Net:
    return Net(lambda m, x: function(x))


def mlp(*sizes: int, act: type[nn.Module] = nn.ReLU) -> nn.Module:
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), act())]
    return nn.Sequential(*layers[:-1])


def excite(width: int, dims: int) -> Net:
    """A squeeze-and-excitation block."""
    layer = getattr(nn, f"Conv{dims}d")
    gate = nn.Sequential(layer(width, width // 8, 1), nn.ReLU(), layer(width // 8, width, 1), nn.Sigmoid())
    return Net(lambda m, x: x * m.gate(x.mean(list(range(2, 2 + dims)), keepdim=True)), gate=gate)
