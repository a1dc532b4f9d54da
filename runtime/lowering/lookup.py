"""Numbers that are looked up by key."""

from typing import Any

import numpy as np

from .._kernels.search import Lookup
from ..graph import Array
from ..steps.builder import Builder
from ..steps.tensor import INT64, Tensor, known
from .typed import DOUBLE, cast


class SortedTable:
    """Keys and values in the order that the kernel searches. Of equal keys the last counts, and every NaN is one key.

    Without a `default`, a number that is no key is an error.
    """

    def __init__(self, keys: Array, values: Array, default: Any = None) -> None:
        self._keys, places = np.unique(keys[::-1], return_index=True)
        self._values, self._has_default = values[::-1][places], default is not None
        if self._has_default:
            self._values = np.append(self._values, np.array(default).astype(values.dtype))
        self._float_keys = self._keys.astype(DOUBLE)

    def look_up(self, builder: Builder, x: Tensor) -> Tensor:
        is_float = "f" in (x.dtype.kind, self._keys.dtype.kind)
        keys = self._float_keys if is_float else self._keys.astype(INT64, copy=False)
        y = builder.new(self._values.dtype, x.shape)
        if 0 not in x.shape:
            x = builder.dense(cast(builder, x, keys.dtype))
            kernel = builder.descriptor(Lookup, x.size, keys.size, is_float, y.dtype.itemsize, self._has_default)
            builder.step(kernel, y, x, known(keys, shared=True), known(self._values, shared=True))
        return y
