"""Recurrent layers."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array, integers, normal
from ..graphs import op


def rnn(gates: int, inputs: int, hidden: int, ways: int = 1) -> Callable[[], list[Array]]:
    return lambda: [
        normal(ways, gates * hidden, inputs, scale=inputs**-0.5),
        normal(ways, gates * hidden, hidden, scale=hidden**-0.5),
        normal(ways, 2 * gates * hidden, scale=0.1),
    ]


op("lstm_step", "LSTM", lambda: normal(1, 1, 128), rnn(4, 128, 128), hidden_size=128)
op("lstm_long_narrow", "LSTM", lambda: normal(500, 1, 6), rnn(4, 6, 32), hidden_size=32)
op(
    "lstm_bidirectional",
    "LSTM",
    lambda: normal(100, 1, 256),
    rnn(4, 256, 256, 2),
    hidden_size=256,
    direction="bidirectional",
)
op("lstm_batch_32", "LSTM", lambda: normal(50, 32, 64), rnn(4, 64, 128), hidden_size=128)
op(
    "lstm_lengths",
    "LSTM",
    lambda: normal(50, 8, 64),
    lambda: [*rnn(4, 64, 128)(), integers(49, 8, dtype=np.int32) + 1],
    hidden_size=128,
)
op(
    "lstm_hard_sigmoid",
    "LSTM",
    lambda: normal(100, 1, 16),
    rnn(4, 16, 64),
    hidden_size=64,
    activations=["HardSigmoid", "Tanh", "Tanh"],
    activation_alpha=[0.2],
    activation_beta=[0.5],
)
op(
    "lstm_relu",
    "LSTM",
    lambda: normal(100, 1, 16),
    rnn(4, 16, 64),
    hidden_size=64,
    activations=["Sigmoid", "Relu", "Relu"],
)
op("lstm_clip", "LSTM", lambda: normal(100, 1, 16), rnn(4, 16, 64), hidden_size=64, clip=3.0)
op(
    "lstm_peepholes",
    "LSTM",
    lambda: normal(100, 1, 16),
    lambda: rnn(4, 16, 64)() + [None] * 3 + [normal(1, 192, scale=0.1)],
    hidden_size=64,
)
op("gru_step", "GRU", lambda: normal(1, 1, 256), rnn(3, 256, 256), hidden_size=256, linear_before_reset=1)
op(
    "gru_tiny_bidirectional",
    "GRU",
    lambda: normal(33, 1, 8),
    rnn(3, 8, 4, 2),
    hidden_size=4,
    linear_before_reset=1,
    direction="bidirectional",
)
op("gru_reset_first", "GRU", lambda: normal(100, 1, 64), rnn(3, 64, 96), hidden_size=96)
op("gru_relu", "GRU", lambda: normal(100, 1, 42), rnn(3, 42, 48), hidden_size=48, activations=["Sigmoid", "Relu"])
op("rnn", "RNN", lambda: normal(100, 1, 16), rnn(1, 16, 64), hidden_size=64)
