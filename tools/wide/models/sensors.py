"""Small models for sensors, control and recommendation."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import integers, normal
from .pytorch import Net, Recipe, apply, exported, mlp, residual, twice


def recurrent(kind: str, batch: int) -> Recipe:
    return (
        Net(
            lambda m, x: m.out(m.rnn(x)[0][:, -1]).softmax(1),
            rnn=getattr(nn, kind)(9, 64, 2, batch_first=True),
            out=nn.Linear(64, 6),
        ),
        normal(batch, 128, 9),
        {"free": {"x": [0]}},
    )


exported(partial(recurrent, "LSTM", 1), "har_lstm")
exported(lambda: recurrent("LSTM", 1)[:2], "har_lstm_dynamo", dynamo=True)
exported(partial(recurrent, "LSTM", 32), "har_lstm_b32")
exported(partial(recurrent, "GRU", 1), "har_gru")
exported(partial(recurrent, "RNN", 1), "har_rnn")


@exported
def tcn() -> Recipe:
    def causal(a: int, d: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv1d(a, 32, 3, padding=2 * d, dilation=d), apply(lambda x: x[:, :, : -2 * d]), nn.ReLU()
        )

    units = [m for i in range(6) for m in (residual(causal(32, 2**i), causal(32, 2**i)), nn.ReLU())]
    return nn.Sequential(causal(6, 1), *units, apply(lambda x: x[:, :, -1]), nn.Linear(32, 4)), normal(1, 6, 128)


@exported
def autoencoder() -> Recipe:
    return Net(lambda m, x: (m.net(x) - x).pow(2).mean(1), net=mlp(640, 128, 128, 128, 8, 128, 128, 128, 640)), normal(
        1, 640
    )


@twice
def policy() -> Recipe:
    return Net(
        lambda m, x: m.net(((x - m.mean) / m.spread).clamp(-5, 5)).tanh(),
        mean=torch.randn(48),
        spread=torch.rand(48) + 1,
        net=mlp(48, 256, 128, 64, 12, act=nn.ELU),
    ), normal(1, 48)


def dlrm(batch: int) -> Recipe:
    def forward(m: Net, dense: Tensor, ids: Tensor, offsets: Tensor) -> Any:
        x = m.bottom(dense)
        parts = torch.stack([x, *[bag(ids[i], offsets) for i, bag in enumerate(m.bags)]], 1)
        rows, columns = map(torch.from_numpy, np.tril_indices(9, -1))
        return m.top(torch.cat([x, (parts @ parts.transpose(1, 2))[:, rows, columns]], 1)).sigmoid()

    net = Net(
        forward,
        bottom=mlp(13, 64, 32),
        top=mlp(68, 128, 1),
        bags=[nn.EmbeddingBag(2000, 32, mode="sum") for _ in range(8)],
    )
    return net, {"dense": normal(batch, 13), "ids": integers(2000, 8, 5 * batch), "offsets": np.arange(batch) * 5}


exported(partial(dlrm, 1), "dlrm", both=True)
exported(partial(dlrm, 32), "dlrm_b32")
