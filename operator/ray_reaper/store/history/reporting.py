"""From the store to a report's figures, in memory that does not grow with the history."""

import heapq
import marshal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import IO

from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.history.grouping import Grouping
from ray_reaper.core.history.period import Period
from ray_reaper.core.history.tally import Digest, Tally
from ray_reaper.store.history.reader import HistoryReader

_RUN = 5000
_BLOCK = 50


def tally_of(
    reader: HistoryReader, period: Period, grouping: Grouping, progress: Callable[[str, int], None]
) -> Tally:
    tally = Tally(period, grouping)
    try:
        with tempfile.TemporaryFile() as file:
            digests = _sorted_in(file, tally.digests(reader.lines_in(period, progress)))
            tally.count(digests, reader.marks_of(tally.trials))
    except OSError as error:
        cause = f"the history could not be sorted in a temporary file: {error.strerror}"
        raise CloudError(cause, "set TMPDIR to a folder with free space") from None
    return tally


def _sorted_in(file: IO[bytes], digests: Iterator[Digest]) -> Iterable[Digest]:
    """A merge sort. It takes every digest before it returns, and then holds one block of each run."""
    runs = []
    while run := sorted(islice(digests, _RUN)):
        start = file.tell()
        sizes = [file.write(marshal.dumps(run[at : at + _BLOCK])) for at in range(0, len(run), _BLOCK)]
        runs.append(_read_back(file, start, sizes))
    return heapq.merge(*runs)


def _read_back(file: IO[bytes], offset: int, sizes: Iterable[int]) -> Iterator[Digest]:
    for size in sizes:
        file.seek(offset)
        offset += size
        yield from marshal.loads(file.read(size))
