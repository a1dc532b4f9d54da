"""The user's samples as checked feeds, which can be read again without being held in memory."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any, TypeAlias

import numpy as np

from ..engine.feed import Feeder, quoted
from ..errors import InputError, blaming
from ..files.destinations import check_spares
from ..files.pictures import PictureOptions
from ..files.samples import FilePath, read_sample, sample_files
from ..graph import Array, ValueInfo

Feed: TypeAlias = dict[str, Array]
Samples: TypeAlias = "str | os.PathLike[str] | Iterable[Any]"
Reader: TypeAlias = Callable[[], Feed]
"""Reads one feed or one set of results anew, so that memory does not grow with their number."""

SPOOLED_FEED_BYTES = 1 << 30
"""A generator is read no further once this much of it is on disk."""


class Spool(ExitStack):
    """A temporary file of arrays. It lies beside the output, since a board's /tmp may be in memory."""

    def __init__(self, output: FilePath) -> None:
        super().__init__()
        self._folder = os.path.dirname(os.path.abspath(output))
        self._file: IO[bytes] | None = None

    def put(self, arrays: Mapping[str, Array]) -> Reader:
        file = self._file = self._file or self.enter_context(TemporaryFile(dir=self._folder))  # noqa: SIM115
        start = file.seek(0, os.SEEK_END)
        pickle.dump(arrays, file, pickle.HIGHEST_PROTOCOL)

        def read() -> Feed:
            file.seek(start)
            return dict(pickle.load(file))

        return read


class Feeds(Sequence[Feed]):
    """A list of feeds that reads each when it is asked for."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self.readers = readers

    def __len__(self) -> int:
        return len(self.readers)

    def __getitem__(self, index: Any) -> Any:
        return Feeds(self.readers[index]) if isinstance(index, slice) else self.readers[index]()


class SampleSource:
    """Yields each sample's name, for errors, its feed, and a way to read that again.

    No sample may be the file `output`. `count` is None where it is not known ahead.
    """

    def __init__(
        self, samples: Samples, inputs: tuple[ValueInfo, ...], options: PictureOptions, output: FilePath, spool: Spool
    ) -> None:
        if isinstance(samples, str | os.PathLike):
            files = sample_files(samples)
            if not files:
                raise InputError(f"{os.fspath(samples)}: the folder has no samples: expected .npz, .npy or pictures")
            check_spares(output, files)
            # Neighbours by name tend to be alike, and the first samples are used for more than the rest.
            samples = [files[index] for index in np.random.default_rng(0).permutation(len(files))]
        elif isinstance(samples, Mapping | bytes) or not isinstance(samples, Iterable):
            raise InputError(f"samples must be a folder, or a list or generator of feeds; got {type(samples).__name__}")
        self.count = len(samples) if isinstance(samples, Sized) else None
        self._samples, self._inputs, self._options = samples, inputs, options
        self._output, self._spool = output, spool

    def __iter__(self) -> Iterator[tuple[str, Feed, Reader]]:
        is_list, index, spooled = isinstance(self._samples, list | tuple), -1, 0
        for index, sample in enumerate(self._samples):
            is_path = isinstance(sample, str | os.PathLike)
            name = os.fspath(sample) if is_path else f"sample {index}"
            if is_path:
                check_spares(self._output, [sample])
            reader: Reader = partial(self._read, name, sample)
            feed = reader()
            if not (is_path or is_list):
                reader = self._spool.put(feed)
                spooled += sum(x.nbytes for x in feed.values())
            yield name, feed, reader
            if spooled > SPOOLED_FEED_BYTES:
                break
        if index < 0:
            raise InputError("there are no samples")

    def _read(self, name: str, sample: Any) -> Feed:
        if isinstance(sample, str | os.PathLike):
            sample = read_sample(sample, self._inputs, self._options)
        with blaming(name):
            return self._checked(sample)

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
