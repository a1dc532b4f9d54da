"""Audio models that take a whole utterance, each of a new length."""

from typing import Any

import torch
from torch import Tensor, nn

from ..arrays import normal
from .pytorch import Net, Recipe, apply, excite, exported, mlp, residual, twice, utterance


def attentive_pool(width: int) -> Net:
    def forward(m: Net, x: Tensor) -> Any:
        def stats(w: Tensor) -> tuple[Tensor, Tensor]:
            return (
                mean := (w * x).sum(2, keepdim=True),
                (w * (x - mean) ** 2).sum(2, keepdim=True).clamp(1e-9).sqrt(),
            )

        context = [t.expand_as(x) for t in stats(torch.ones_like(x[:, :1]) / x.shape[2])]
        return m.out(torch.cat(stats(m.attend(torch.cat([x, *context], 1)).softmax(2)), 1).flatten(1))

    return Net(
        forward,
        attend=nn.Sequential(nn.Conv1d(3 * width, 128, 1), nn.Tanh(), nn.Conv1d(128, width, 1)),
        out=nn.Linear(2 * width, 192),
    )


@exported
def ecapa() -> Recipe:
    def tdnn(a: int, b: int, k: int = 1, d: int = 1) -> nn.Module:
        return nn.Sequential(
            nn.Conv1d(a, b, k, padding=d * (k // 2), dilation=d, padding_mode="reflect" if k > 1 else "zeros"),
            nn.ReLU(),
            nn.BatchNorm1d(b),
        )

    def res2(m: Net, x: Tensor) -> Any:
        parts = list(x.chunk(8, 1))
        for i, layer in enumerate(m.layers, 1):
            parts[i] = layer(parts[i] + parts[i - 1] if i > 1 else parts[i])
        return torch.cat(parts, 1)

    def forward(m: Net, x: Tensor) -> Any:
        x = m.first(x.transpose(1, 2))
        return m.last(torch.cat([x := unit(x) for unit in m.units], 1))

    units = [
        residual(
            tdnn(256, 256), Net(res2, layers=[tdnn(32, 32, 3, d) for _ in range(7)]), tdnn(256, 256), excite(256, 1)
        )
        for d in (2, 3, 4)
    ]
    return Net(
        forward, first=tdnn(80, 256, 5), units=units, last=nn.Sequential(tdnn(768, 768), attentive_pool(768))
    ), *utterance(normal(1, 200, 80), 1)


@twice
def log_mel() -> Recipe:
    def forward(m: Net, x: Tensor) -> Any:
        spectrum = (
            torch.view_as_real(torch.stft(x, 512, 160, window=m.window, return_complex=True))
            if torch.compiler.is_exporting()
            else torch.stft(x, 512, 160, window=m.window, return_complex=False)
        )
        y = (m.mel @ spectrum.pow(2).sum(-1) + 1e-6).log()
        return (y - y.mean(2, keepdim=True)) / (y.std(2, keepdim=True) + 1e-5)

    return Net(forward, window=torch.hann_window(512), mel=torch.rand(80, 257)), normal(1, 48000)


@exported
def hifigan_v2() -> Recipe:
    def unit(c: int, k: int) -> nn.Module:
        return nn.Sequential(
            *[
                residual(
                    nn.LeakyReLU(0.1),
                    nn.Conv1d(c, c, k, dilation=d, padding=d * (k // 2)),
                    nn.LeakyReLU(0.1),
                    nn.Conv1d(c, c, k, padding=k // 2),
                )
                for d in (1, 3, 5)
            ]
        )

    stages = [
        m
        for c, s in [(64, 8), (32, 8), (16, 2), (8, 2)]
        for m in (
            nn.LeakyReLU(0.1),
            nn.ConvTranspose1d(2 * c, c, 2 * s, s, s // 2),
            Net(
                lambda m, x: (m.units[0](x) + m.units[1](x) + m.units[2](x)) / 3, units=[unit(c, k) for k in (3, 7, 11)]
            ),
        )
    ]
    return nn.Sequential(
        nn.Conv1d(80, 128, 7, padding=3), *stages, nn.LeakyReLU(), nn.Conv1d(8, 1, 7, padding=3), nn.Tanh()
    ), *utterance(normal(1, 80, 64), 2)


@exported
def vocos() -> Recipe:
    swap = apply(lambda x: x.transpose(1, 2))
    units = [
        residual(
            nn.Conv1d(256, 256, 7, padding=3, groups=256),
            swap,
            nn.LayerNorm(256),
            mlp(256, 768, 256, act=nn.GELU),
            swap,
        )
        for _ in range(6)
    ]

    def forward(m: Net, x: Tensor) -> Any:
        size, phase = m.body(x).chunk(2, 1)
        size = size.exp().clamp(max=100)
        return m.inverse(torch.cat([size * phase.cos(), size * phase.sin()], 1))

    body = nn.Sequential(nn.Conv1d(80, 256, 7, padding=3), *units, swap, nn.LayerNorm(256), nn.Linear(256, 1026), swap)
    return Net(forward, body=body, inverse=nn.ConvTranspose1d(1026, 1, 1024, 256)), *utterance(normal(1, 80, 128), 2)
