"""Scans, searches and reductions."""

from ..arrays import integers, normal
from ..graphs import op

op("cumsum_last", "CumSum", lambda: normal(9, 48000), lambda: [1])
op("cumsum_middle", "CumSum", lambda: normal(1, 24000, 9), lambda: [1])
op("cumsum_rows", "CumSum", lambda: normal(1, 256, 256), lambda: [1])
op("cumsum_i64_small", "CumSum", lambda: integers(2, 1, 64), lambda: [1])
op("argmax_logits", "ArgMax", lambda: normal(1, 32000), axis=-1)
op("argmax_ctc", "ArgMax", lambda: normal(1, 200, 1025), axis=-1)
op("argmax_channels", "ArgMax", lambda: normal(1, 21, 256, 256), axis=1)
op("argmax_2_channels", "ArgMax", lambda: normal(1, 2, 256, 256), axis=1)
op("argmax_nhwc", "ArgMax", lambda: normal(1, 256, 256, 4), axis=3)
op("argmax_small", "ArgMax", lambda: normal(1, 10), axis=1)
op("topk_logits", "TopK", lambda: normal(1, 32000), lambda: [[40]], outputs=2)
op("topk_rows", "TopK", lambda: normal(1024, 1024), lambda: [[20]], outputs=2)
op("topk_sort", "TopK", lambda: normal(1, 8400), lambda: [[8400]], outputs=2)
op("topk_1", "TopK", lambda: normal(2000, 80), lambda: [[1]], outputs=2)
op("logsumexp", "ReduceLogSumExp", lambda: normal(200, 1025), lambda: [[1]])
op("reducemean_short_rows", "ReduceMean", lambda: normal(65536, 3), lambda: [[1]])
op("reducesum_pairs", "ReduceSum", lambda: normal(1, 257, 300, 2), lambda: [[3]])
op("reducemax_channels", "ReduceMax", lambda: normal(1, 80, 8400), lambda: [[1]])
op("softmax_channels", "Softmax", lambda: normal(1, 21, 128, 128), axis=1)
op("softmax_pairs", "Softmax", lambda: normal(1, 17640, 2))
op("logsoftmax_ctc", "LogSoftmax", lambda: normal(1, 200, 1025))
op("hardmax", "Hardmax", lambda: normal(200, 320))
