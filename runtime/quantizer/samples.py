"""The user's samples as checked feeds, read one at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, TypeAlias

import numpy as np

from ..engine.feed import Feeder, quoted
from ..errors import InputError, WeebillError, blame
from ..files.destinations import check_spares
from ..files.pictures import PictureOptions
from ..files.samples import FilePath, read_sample, sample_files
from ..graph import Array, ValueInfo

Feed: TypeAlias = "dict[str, Array]"
Samples: TypeAlias = "str | os.PathLike[str] | Iterable[Any]"


class Feeds:
    """Yields each sample's name, for errors, and its feed. `count` is None where it is not known ahead.

    No sample may be the file `output`.
    """

    def __init__(
        self, samples: Samples, inputs: tuple[ValueInfo, ...], options: PictureOptions, output: FilePath
    ) -> None:
        if isinstance(samples, str | os.PathLike):
            files = sample_files(samples)
            if not files:
                raise InputError(f"{os.fspath(samples)}: the folder has no samples: expected .npz, .npy or pictures")
            check_spares(output, files)
            # Neighbours by name tend to be alike, and the first samples are treated differently from the rest.
            samples = [files[index] for index in np.random.default_rng(0).permutation(len(files))]
        elif isinstance(samples, Mapping | bytes) or not isinstance(samples, Iterable):
            raise InputError(f"samples must be a folder, or a list or generator of feeds; got {type(samples).__name__}")
        self.count = len(samples) if isinstance(samples, Sized) else None
        self._samples = samples
        self._inputs = inputs
        self._options = options
        self._output = output

    def __iter__(self) -> Iterator[tuple[str, Feed]]:
        index = -1
        for index, sample in enumerate(self._samples):
            name = f"sample {index}"
            if isinstance(sample, str | os.PathLike):
                check_spares(self._output, [sample])
                name, sample = os.fspath(sample), read_sample(sample, self._inputs, self._options)
            try:
                feed = self._checked(sample)
            except WeebillError as error:
                raise blame(name, error) from None
            yield name, feed
        if index < 0:
            raise InputError("there are no samples")

    def _checked(self, sample: Any) -> Feed:
        names = [info.name for info in self._inputs]
        if len(names) == 1 and not isinstance(sample, Mapping):
            sample = {names[0]: sample}
        feed = dict(zip(names, Feeder(self._inputs).arrays(sample), strict=True))
        if feed and not any(x.size for x in feed.values()):
            raise InputError(f"it holds no values: {quoted(names)} {'is' if len(names) == 1 else 'are'} empty")
        for name, x in feed.items():
            if x.dtype.kind == "f" and not (x < np.inf).all():  # Minus infinity is how an additive mask hides a place.
                raise InputError(f"input {quoted([name])} holds {'NaN' if np.isnan(x).any() else 'infinity'}")
        return feed
