"""One cluster's timeline as a report reads it: without overlaps, and cut into runs of unused time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, get_args

from ray_reaper.core.state.record import Doing

DOINGS: tuple[Doing, ...] = get_args(Doing)
UNKNOWN, IDLE, CONNECTED, BUSY = range(len(DOINGS))
NO_PRICE = -1.0  # so that any price is higher

# Start and end in seconds since 1970, an index into DOINGS, whether it is protected, dollars an hour, and the
# key of its row. It is a bare tuple because a report has millions.
Span = tuple[float, float, int, bool, float, str]


class UnusedRun(NamedTuple):
    spans: list[Span]
    came_back: bool  # the next use that is known of, however much later
    is_last: bool  # nothing is known of the cluster after it


def without_overlaps(spans: Iterable[Span]) -> list[Span]:
    """Return them in order. Time that several cover counts once, at the highest of each of their values."""
    timeline: list[Span] = []
    tangle: list[Span] = []
    reach = float("-inf")
    for span in sorted(spans):
        if span[0] >= reach:
            timeline += _untangled(tangle) if len(tangle) > 1 else tangle
            tangle = []
        tangle.append(span)
        if span[1] > reach:
            reach = span[1]
    return [*timeline, *_untangled(tangle)]


def _untangled(spans: Sequence[Span]) -> Iterator[Span]:
    waiting, covering = list(reversed(spans)), list[Span]()
    for start, end in pairwise(sorted({edge for span in spans for edge in span[:2]})):
        covering = [span for span in covering if span[1] > start]
        while waiting and waiting[-1][0] == start:
            covering.append(waiting.pop())
        _, _, doings, protections, costs, keys = zip(*covering, strict=True)
        yield start, end, max(doings), max(protections), max(costs), max(keys)


def unused_runs(timeline: Sequence[Span], counted: Collection[int]) -> Iterator[UnusedRun]:
    """Yield each unbroken, unprotected run of the counted activities."""
    runs: list[list[Span]] = []  # since the cluster was last in use
    reach = known_until = None
    for span in timeline:
        start, end, doing, protected, _, _ = span
        if doing == UNKNOWN:
            continue
        known_until = end
        if doing not in counted:
            for run in runs:
                yield UnusedRun(run, True, False)
            runs = []
        elif not protected:
            if start == reach:
                runs[-1].append(span)
            else:
                runs.append([span])
            reach = end
    yield from (UnusedRun(run, False, run[-1][1] == known_until) for run in runs)
