"""Write docs/operators.md from the registry: `python -m tools.operator_docs`."""

from pathlib import Path

from weebill import ops
from weebill.onnx.file import CURRENT
from weebill.ops.base import Operator

from .operator_types import INTEGERS, probe

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operators.md"

INTRODUCTION = f"""\
# Operators

<!-- Written by `python -m tools.operator_docs`. Edit that tool, not this page. -->

`weebill inspect MODEL` lists everything in a model that Weebill does not support, and loading such a model raises one
`UnsupportedError` with the same list. Any other attribute than those in the table below is refused.
[`register_op`](extending.md) supplies a missing operator.

## Opsets

Weebill reads opsets 9 to {CURRENT}. An operator that has not changed since an older one also loads from there: the
table gives the oldest. Attributes that later opsets turned into inputs, such as `axes`, are accepted at the opsets
that have them. Model-local functions are inlined. Training mode is not supported.

A later opset is refused, because it may have changed what an operator means: convert the model with
`onnx.version_converter`. Of a domain that is imported twice, the higher version counts. Whatever no output needs is
ignored, optional outputs that nothing reads among it. So are attributes whose names start with two underscores, and
those that are at a value which changes nothing, such as `spatial=1` or `weight_prepacked=0`.

Left out are the operators for training, text processing and image decoding, those in preview, and `DequantizePacked`.
Of ONNX 1.24's 2,228 node tests, over 1,950 pass and the rest are refused. `tests/conformance/test_backend.py` lists
which. The two inverse DFTs are judged against the exact transform, since the stored results miss it by more than the
tests' own tolerance.

## Tabular models

The operators of `ai.onnx.ml` run the default exports of skl2onnx, LightGBM and XGBoost, with missing values and string
labels. `ZipMap` gives a list of dicts. A pipeline on numbers runs in compiled code, and trees are checked at load.

- Trees add their votes in order, in float32 unless the input is float64, so a tie falls as in ONNX Runtime.
- Of two classes, the one with the larger score is the label, and `post_transform` applies to a single target too. ONNX
  Runtime departs from ONNX and from the training libraries in both.
- A regressor of one target counts the equal votes of a leaf once, as skl2onnx's `decision_leaf` needs.
- An SVM's kernel function is computed in float64. The transforms `PROBIT` and `SOFTMAX_ZERO` run in NumPy.

## Types

| Type | Support |
|---|---|
| float32 | Every operator, and the type that the kernels are for. |
| float16 | Computed in float32. Inputs and outputs stay float16, and a `Cast` to float16 rounds. |
| float64, int8 to int64, uint8 to uint32, bool | Wherever ONNX allows them. [The list](#list) says which of \
them each operator leaves to NumPy. |
| uint64 | Wherever ONNX allows it. NumPy does all its arithmetic. |
| int4, uint4 | As quantized weights. Products and look-ups keep them two to a byte. |
| string | An array of `str` objects. The tabular operators, `Cast`, `Equal`, `Where` and `Unique` take it, \
as do those that reshape, slice, join or gather. |
| sequence, map, optional | A list, a dict, and the value itself or `None`. A feed may leave an optional out. |
| bfloat16, 8-bit and smaller floats, complex | Not supported. |

A node that reads a string or one of these containers runs like a dynamic operator.

## Behaviour that ONNX leaves open

- An index that is out of range raises `InputError`.
- `TopK` always sorts. Of equal elements the first wins, and NaN counts as the largest.
- `Squeeze` with an empty list of axes drops every axis of size 1, and `Slice` with a negative step reads the largest
  int32 or int64 as "to the end". Both are as in ONNX Runtime.
- With `count_include_pad`, `AveragePool` does not count what `ceil_mode` lets a window reach past the padding. If that
  window is dilated, ONNX's tests and ONNX Runtime disagree, and Weebill raises `UnsupportedError`.
- A pool's window may be longer than its padded input by less than a stride. It then gives the one output that
  `ceil_mode` would, as in ONNX Runtime.
- NaN wins in `ReduceMax`, `ReduceMin` and `ArgMax`, as in NumPy. `MaxPool` may keep it or pass over it.
- `SplitToSequence` obeys `keepdims=0` also beside a scalar `split` of 1, as PyTorch's exports and ONNX Runtime expect.
- `Cast` reads a string in plain or scientific notation, and raises `InputError` for any other text. An integer type
  drops the fraction.
- `ReduceMean` of no elements is 0, as in ONNX Runtime.
- The mask of `Dropout` is bool at every opset.
- A `Loop` without a condition input ignores its body's condition, as ONNX says. ONNX Runtime obeys it.
- `Resize` rounds interpolated integers to the nearest.
- `RoiAlign` refuses a box that is over 16,384 pixels larger than its image, unless it has a `sampling_ratio`.
- `NonMaxSuppression` takes the first of equal scores, and never keeps a score of NaN.
- In `RNN`, `LSTM` and `GRU`, a sequence of length 0 keeps its initial state.
- `Attention` computes its softmax in the type of its queries, float32 at least, whatever `softmax_precision` says. A
  length or a position that is out of range for a cache or a table of angles raises `InputError`.
- Of ONNX Runtime's attention operators, these options are refused: packed keys and values, and more than one beam, in
  `MultiHeadAttention`; `do_rotary` in `Attention` and `QAttention`; `past_present_share_buffer`; the scores as an
  output; in `GroupQueryAttention` smooth softmax, sinks, quantized caches and the norms of queries and keys; and
  `state_window` in the state space operators.
- A past of no tokens may have any other sizes. A `sliding_window_cache` that is shorter than its window grows to it.
- With a `seed`, a random operator gives the same series of results each time the model is loaded, but not the numbers
  of another runtime.

## What runs in NumPy

A NumPy step takes the GIL, allocates, and costs 5 microseconds or more. `weebill profile` shows each with the kernel
`numpy`. Besides the operators and the types that the list names, these forms take one:

| Operators | Form |
|---|---|
| Conv, ConvTranspose, the pools | More than three spatial axes. A convolution's weights that are not constant are \
also packed by NumPy in each run, and so are those of a recurrent layer. |
| MaxPool | With its indices: padding, `storage_order`, or any type but float32 and float16 |
| GridSample, DeformConv | Any other number of spatial axes than two |
| RoiAlign | The mode `max` |
| DFT, STFT | A length above 65,536, or one with a prime factor above 61 |
| ScatterElements, ScatterND | The reduction `mean`, and any reduction of another type than float32 and float16 |
| CumSum, CumProd | An axis that is not constant |
| LayerNormalization | With its mean or its inverse deviation as an output |
| BatchNormalization | Parameters that are not constant |
| QuantizeLinear, DequantizeLinear | Of activations: more than one scale, or other types than 8 bits and float32 |
| MatMulInteger | A zero point for each row, or for each matrix |
| The attention operators | The scores as an output. Some forms of mask and of lengths are prepared by a small step. |
| The random operators | All. Without a seed, RandomNormal and RandomNormalLike take only their bits from NumPy. |
| Most operators | An empty input |

After a *dynamic* operator, whose output shape depends on data, the rest of the graph is planned for the shape that came
out. These uses stay in compiled code, though the list does not call their operators native:

- `Loop` and `Scan`, unless their shapes change from trip to trip or they carry strings or containers.
- `NonZero` in PyTorch's `x[mask] = y[mask]`; and in `x[mask] = f(y[mask])`, where `y` is a small float tensor and `f`
  treats each row by itself, as Piper's splines do. `f` then runs on all the rows.
- `GatherBlockQuantized` of whole rows of a constant table.
- `LabelEncoder` between numbers. `ZipMap`, and a last `LabelEncoder` that names a class, are applied after the run.

## List

*Native* operators have a kernel, or are views that cost nothing, or are decomposed at load. The types that such an
operator leaves to NumPy were found by running it on each type but uint64.

| Operator | From opset | Runs as | In NumPy for | Attributes |
|---|---|---|---|---|
| Constant | any | native |  | `sparse_value` `value` `value_float` `value_floats` `value_int` `value_ints` \
`value_string` `value_strings` |
"""


def runs_as(name: str, kind: type[Operator]) -> tuple[str, str]:
    """Return how an operator runs, and the types that it leaves to NumPy if it is native."""
    if kind.dynamic or name == "ai.onnx.ml.LabelEncoder":
        return "dynamic", ""
    plain = kind.plan is Operator.plan_numpy and hasattr(kind, "infer") and kind.reads_data
    found = {} if plain or "." in name else probe(name, kind.arity[0] if kind.arity[1] else 2)
    if plain or kind.stateful or (found and all(found.values())):
        return "NumPy", ""
    types = [dtype for dtype, uses_numpy in found.items() if uses_numpy]
    return "native", ", ".join(types).replace(", ".join(INTEGERS), "integers")


def page() -> str:
    *text, constant = INTRODUCTION.splitlines()
    rows = [constant]
    for name, kind in ops.registry().items():
        if not name.startswith("weebill."):
            attributes = " ".join(f"`{attribute}`" for attribute in sorted(kind.attributes))
            since = kind.since if kind.since > 1 else "any"
            rows.append(f"| {name} | {since} | {' | '.join(runs_as(name, kind))} | {attributes} |")
    return "\n".join([*text, *sorted(rows), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
