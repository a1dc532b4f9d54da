"""GPTQ (Frantar et al., 2022): round the weights of one input at a time, and let the others make up for the error.

With the Hessian `H = X'X = L L'` of a layer's inputs X, the squared error of its output is the sum over i of
`(L[i:, i] . error[i:]) ** 2`. Going from the last i to the first, each rounding makes its own term as small as it can
be. That is the paper's rule, with activation order and static groups, and it needs no inverse of H.
"""

import numpy as np

from ..graph import Array

_BATCH = 64
"""The errors of so many inputs reach the remaining ones in one matrix product."""


def damped(hessians: Array, rows: int) -> Array:
    """Return Hessians of `rows` inputs with a larger diagonal. The fewer rows there were, the less they are trusted."""
    hessians = hessians.astype(np.float64)
    diagonal = np.einsum("bii->bi", hessians)
    damping = 0.01 + 0.1 * hessians.shape[1] / rows
    diagonal += damping * (diagonal + 0.1 * diagonal.mean(1, keepdims=True))
    diagonal[diagonal == 0] = 1
    return hessians


class Gptq:
    """Rounds weights for positive definite Hessians of [part, input, input]. Each part is a product of its own."""

    def __init__(self, hessians: Array) -> None:
        order = np.argsort(np.einsum("bii->bi", hessians), axis=1, kind="stable")
        self._order, self._back = order[:, :, None], np.argsort(order, axis=1)[:, :, None]
        ordered = np.take_along_axis(np.take_along_axis(hessians, self._order, 1), order[:, None], 2)
        upper = np.linalg.cholesky(ordered).transpose(0, 2, 1)
        pivots = np.einsum("bii->bi", upper)[:, :, None]
        with np.errstate(under="ignore"):
            self._feedback = np.ascontiguousarray(upper / pivots, np.float32)
        self.importance: Array = np.take_along_axis(pivots**2, self._back, 1)[:, :, 0]
        """This is what a squared rounding error of each input's weights costs, after the others have made up for it."""

    def round(self, weights: Array, scales: Array, limits: tuple[int, int]) -> Array:
        """Return the integers, as floats, for weights and their scales of [part, input, output]."""
        errors, scales = np.take_along_axis(weights, self._order, 1), np.take_along_axis(scales, self._order, 1)
        divisors = np.where(scales == 0, np.float32(np.inf), scales)
        values = np.empty_like(errors)
        for end in range(weights.shape[1], 0, -_BATCH):
            start = max(0, end - _BATCH)
            earlier = self._feedback[:, start:end, end:] @ errors[:, end:]
            for i in reversed(range(start, end)):
                # Row i still holds the weights, and the rows after it their errors.
                wanted = np.einsum("bi,bio->bo", self._feedback[:, i, i:end], errors[:, i:end]) + earlier[:, i - start]
                values[:, i] = np.rint(wanted / divisors[:, i]).clip(*limits)
                errors[:, i] -= values[:, i] * scales[:, i]
        return np.take_along_axis(values, self._back, 1)
