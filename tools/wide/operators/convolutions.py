"""Convolutions of unusual shapes."""

from ..arrays import normal, weight
from ..graphs import op

op("conv_3d", "Conv", lambda: normal(1, 16, 8, 28, 28), lambda: [weight(32, 16, 3, 3, 3)], pads=[1] * 6)
op(
    "conv_3d_depthwise",
    "Conv",
    lambda: normal(1, 54, 8, 28, 28),
    lambda: [weight(54, 1, 3, 3, 3)],
    pads=[1] * 6,
    group=54,
)
op("conv_blur_1_channel", "Conv", lambda: normal(1, 1, 480, 640), lambda: [weight(1, 1, 5, 5)], pads=[2] * 4)
op("conv_blur_rgb", "Conv", lambda: normal(1, 3, 240, 320), lambda: [weight(3, 1, 7, 7)], pads=[3] * 4, group=3)
op("conv_fir", "Conv", lambda: normal(1, 1, 48000), lambda: [weight(1, 1, 63)], strides=[3])
op("conv_stft", "Conv", lambda: normal(1, 1, 16000), lambda: [weight(514, 1, 512)], strides=[160])
op("conv_depthwise_1d_31", "Conv", lambda: normal(1, 256, 200), lambda: [weight(256, 1, 31)], pads=[15, 15], group=256)
op(
    "conv_depthwise_multiplier",
    "Conv",
    lambda: normal(1, 32, 56, 56),
    lambda: [weight(64, 1, 3, 3)],
    pads=[1] * 4,
    group=32,
)
op("conv_groups_of_4", "Conv", lambda: normal(1, 128, 28, 28), lambda: [weight(128, 4, 3, 3)], pads=[1] * 4, group=32)
op("conv_fed_correlation", "Conv", lambda: [normal(1, 96, 26, 26), normal(96, 1, 4, 4)], group=96)
op("conv_fed_weights", "Conv", lambda: [normal(1, 128, 16, 16), normal(128, 128, 3, 3)], pads=[1] * 4)
op(
    "convtranspose_3d",
    "ConvTranspose",
    lambda: normal(1, 32, 8, 16, 16),
    lambda: [weight(32, 16, 2, 2, 2)],
    strides=[2] * 3,
)
op("convtranspose_istft", "ConvTranspose", lambda: normal(1, 1026, 100), lambda: [weight(1026, 1, 1024)], strides=[256])
op("convtranspose_tasnet", "ConvTranspose", lambda: normal(1, 256, 2000), lambda: [weight(256, 1, 16)], strides=[8])
op(
    "deformconv",
    "DeformConv",
    lambda: [normal(1, 32, 40, 40), weight(32, 32, 3, 3), normal(1, 18, 40, 40)],
    pads=[1] * 4,
)
