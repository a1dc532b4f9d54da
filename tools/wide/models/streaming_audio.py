"""Audio models that take one frame a call, and keep a state."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..arrays import integers, normal, zeros
from .pytorch import Net, Recipe, block, exported, mlp, twice


@twice
def gtcrn() -> Recipe:
    """After the streaming GTCRN, which assigns into slices of three caches."""

    def neighbours(x: Tensor) -> Tensor:
        return functional.unfold(x, (1, 3), padding=(0, 1)).reshape(1, -1, 1, x.shape[3])

    def temporal(dilation: int, layer: type[nn.Module]) -> Net:
        def forward(m: Net, x: Tensor, cache: Tensor, h: Tensor) -> Any:
            a, b = x[:, :8], x[:, 8:]
            window = torch.cat([cache, m.first(neighbours(a))], 2)
            a = m.last(m.depth(window))
            gate, h = m.gru(a.pow(2).mean(-1).transpose(1, 2), h)
            a = a * m.gate(gate).transpose(1, 2).sigmoid()[..., None]
            return torch.stack([a, b], 2).reshape(1, 16, 1, 33), window[:, :, 1:], h

        def normed(convolution: nn.Module, channels: int, *act: nn.Module) -> nn.Module:
            return nn.Sequential(convolution, nn.BatchNorm2d(channels), *act)

        pad = (0 if layer is nn.Conv2d else 2 * dilation, 1)
        return Net(
            forward,
            first=normed(layer(24, 16, 1), 16, nn.PReLU()),
            last=normed(layer(16, 8, 1), 8),
            gate=nn.Linear(16, 8),
            depth=normed(layer(16, 16, 3, padding=pad, dilation=(dilation, 1), groups=16), 16, nn.PReLU()),
            gru=nn.GRU(8, 16, batch_first=True),
        )

    def dual_path() -> Net:
        def forward(m: Net, x: Tensor, h: Tensor) -> Any:
            x = x.permute(0, 2, 3, 1)
            halves = x.reshape(1, 33, 16).chunk(2, -1)
            across = torch.cat([gru(half)[0] for gru, half in zip(m.across, halves, strict=True)], -1)
            x = x + m.norms[0](m.mix[0](across).reshape(1, 1, 33, 16))
            parts = zip(m.along, x.reshape(33, 1, 16).chunk(2, -1), h.chunk(2, -1), strict=True)
            ys, hs = zip(*[gru(half, state.contiguous()) for gru, half, state in parts], strict=True)
            x = x + m.norms[1](m.mix[1](torch.cat(ys, -1)).reshape(1, 1, 33, 16))
            return x.permute(0, 3, 1, 2), torch.cat(hs, -1)

        return Net(
            forward,
            across=[nn.GRU(8, 4, batch_first=True, bidirectional=True) for _ in range(2)],
            along=[nn.GRU(8, 8, batch_first=True) for _ in range(2)],
            mix=[nn.Linear(16, 16) for _ in range(2)],
            norms=[nn.LayerNorm((33, 16)) for _ in range(2)],
        )

    def forward(m: Net, spectrum: Tensor, convs: Tensor, gates: Tensor, paths: Tensor) -> Any:
        convs, gates, paths, skips = convs.clone(), gates.clone(), paths.clone(), []
        re, im = spectrum[..., 0].permute(0, 2, 1), spectrum[..., 1].permute(0, 2, 1)
        x = torch.stack([torch.sqrt(re**2 + im**2 + 1e-12), re, im], 1)
        x = neighbours(torch.cat([x[..., :65], m.bands(x[..., 65:])], -1))
        for layer in m.down:
            skips.append(x := layer(x))
        spans = [slice(0, 2), slice(2, 6), slice(6, 16)]
        for i, span in enumerate(spans):
            x, convs[0, :, :, span], gates[0, i] = m.encode[i](x, convs[0, :, :, span], gates[0, i])
            skips.append(x)
        for i in range(2):
            x, paths[i] = m.paths[i](x, paths[i])
        for i, span in enumerate(spans[::-1]):
            x, convs[1, :, :, span], gates[1, i] = m.decode[i](x + skips.pop(), convs[1, :, :, span], gates[1, i])
        for layer in m.up:
            x = layer(x + skips.pop())
        x = torch.cat([x[..., :65], m.bins(x[..., 65:])], -1)
        return (
            torch.stack([re * x[:, 0] - im * x[:, 1], im * x[:, 0] + re * x[:, 1]], 1).permute(0, 3, 2, 1),
            convs,
            gates,
            paths,
        )

    def scale(layer: type[nn.Module], a: int, b: int, groups: int, act: nn.Module) -> nn.Module:
        return nn.Sequential(layer(a, b, (1, 5), (1, 2), (0, 2), groups=groups), nn.BatchNorm2d(b), act)

    net = Net(
        forward,
        bands=nn.Linear(192, 64, False),
        bins=nn.Linear(64, 192, False),
        paths=[dual_path(), dual_path()],
        down=[scale(nn.Conv2d, 9, 16, 1, nn.PReLU()), scale(nn.Conv2d, 16, 16, 2, nn.PReLU())],
        up=[scale(nn.ConvTranspose2d, 16, 16, 2, nn.PReLU()), scale(nn.ConvTranspose2d, 16, 2, 1, nn.Tanh())],
        encode=[temporal(d, nn.Conv2d) for d in (1, 2, 5)],
        decode=[temporal(d, nn.ConvTranspose2d) for d in (5, 2, 1)],
    )
    feed = {
        "x": normal(1, 257, 1, 2),
        "convs": zeros(2, 1, 16, 16, 33),
        "gates": zeros(2, 3, 1, 1, 16),
        "paths": zeros(2, 1, 33, 16),
    }
    return net, feed, {"state": ["convs", "gates", "paths"]}


@exported
def kws_dscnn() -> Recipe:
    layers = [m for _ in range(4) for m in (block(64, 64, 3, groups=64), block(64, 64))]
    return nn.Sequential(
        nn.Conv2d(1, 64, (10, 4), 2, (4, 1)),
        nn.ReLU(),
        *layers,
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 12),
    ), normal(1, 1, 49, 10)


def conformer(chunk: int, layers: int = 6, width: int = 192, left: int = 64) -> Recipe:
    """A chunk with three caches a layer, relative positions, and a mask from the count of frames so far."""

    def layer(m: Net, x: Tensor, mask: Tensor, positions: Tensor, keys: Tensor, values: Tensor, frames: Tensor) -> Any:
        x = x + 0.5 * m.feed[0](x)
        q, k, v = (t.view(x.shape[0], -1, 4, width // 4).transpose(1, 2) for t in m.qkv(x).chunk(3, -1))
        k, v, p = (
            torch.cat([keys, k], 2),
            torch.cat([values, v], 2),
            m.place(positions).view(1, -1, 4, width // 4).permute(0, 2, 3, 1),
        )
        index = torch.arange(q.shape[2] - 1, -1, -1)[:, None] + torch.arange(k.shape[2])
        relative = ((q + m.bias) @ p).gather(3, index.expand(x.shape[0], 4, -1, -1))
        scores = ((q @ k.transpose(2, 3) + relative) * (width // 4) ** -0.5).masked_fill(mask[:, None, None], -1000)
        x = x + m.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        window = torch.cat([frames, functional.glu(m.gate(x).transpose(1, 2), 1)], 2)
        x = x + m.conv(window).transpose(1, 2)
        return m.norm(x + 0.5 * m.feed[1](x)), k[:, :, -left:], v[:, :, -left:], window[:, :, -30:]

    def forward(m: Net, x: Tensor, seen: Tensor, *caches: Tensor) -> Any:
        x, fresh = m.embed(m.shrink(x[:, None]).transpose(1, 2).flatten(2)), []
        mask = (seen[:, None] <= torch.arange(left).expand(x.shape[0], left)).flip(1)
        mask = torch.cat([mask, torch.zeros(x.shape[0], x.shape[1], dtype=torch.bool)], 1)
        for i, unit in enumerate(m.layers):
            x, *more = unit(x, mask, m.positions, *caches[3 * i : 3 * i + 3])
            fresh += more
        return x, seen + x.shape[1], *fresh

    def normed(layer: nn.Module) -> nn.Module:
        return nn.Sequential(nn.LayerNorm(width), layer)

    units = [
        Net(
            layer,
            feed=[normed(mlp(width, 4 * width, width, act=nn.SiLU)) for _ in "ab"],
            qkv=normed(nn.Linear(width, 3 * width)),
            place=nn.Linear(width, width, False),
            bias=torch.randn(4, 1, width // 4),
            out=nn.Linear(width, width),
            norm=nn.LayerNorm(width),
            gate=normed(nn.Linear(width, 2 * width)),
            conv=nn.Sequential(nn.Conv1d(width, width, 31, groups=width), nn.SiLU(), nn.Conv1d(width, width, 1)),
        )
        for _ in range(layers)
    ]
    net = Net(
        forward,
        layers=units,
        positions=torch.randn(1, left + 2 * chunk - 1, width),
        embed=nn.Linear(32 * 19, width),
        shrink=nn.Sequential(nn.Conv2d(1, 8, 3, 2), nn.SiLU(), nn.Conv2d(8, 32, 3, 2), nn.SiLU()),
    )
    caches = {
        f"{kind}{i}": zeros(1, width, 30) if kind == "frames" else zeros(1, 4, left, width // 4)
        for i in range(layers)
        for kind in ("keys", "values", "frames")
    }
    feed = dict(x=normal(1, 4 * chunk + 3, 80), seen=np.zeros(1, np.int64), **caches)
    return net, feed, {"state": list(feed)[1:], "free": {key: [0] for key in feed}}


exported(partial(conformer, 8), "conformer_chunk8")
exported(partial(conformer, 2), "conformer_chunk2")


@exported
def rnnt_joiner() -> Recipe:
    return (
        Net(lambda m, a, b: m.out(torch.tanh(a + b)), out=nn.Linear(512, 500)),
        {"a": normal(1, 512), "b": normal(1, 512)},
        {"free": {"a": [0], "b": [0]}},
    )


@exported
def rnnt_decoder_joint() -> Recipe:
    def forward(m: Net, frame: Tensor, token: Tensor, h: Tensor, c: Tensor) -> Any:
        y, (h, c) = m.lstm(m.table(token).transpose(0, 1), (h, c))
        return (
            m.out((m.a(frame.transpose(1, 2))[:, :, None] + m.b(y.transpose(0, 1))[:, None]).relu()).log_softmax(-1),
            h,
            c,
        )

    net = Net(
        forward,
        table=nn.Embedding(1025, 640),
        lstm=nn.LSTM(640, 640),
        a=nn.Linear(512, 640),
        b=nn.Linear(640, 640),
        out=nn.Linear(640, 1025),
    )
    return (
        net,
        {
            "frame": normal(1, 512, 1),
            "token": integers(1025, 1, 1, dtype=np.int32),
            "h": zeros(1, 1, 640),
            "c": zeros(1, 1, 640),
        },
        {"state": ["h", "c"]},
    )
