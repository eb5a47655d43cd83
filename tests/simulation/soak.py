"""`make soak`: the simulation at length on every core, then each planted bug."""

import argparse
import gc
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from ray_reaper.sweep.large_fleets import tune_interpreter
from tests.simulation import usage
from tests.simulation.bugs.hunt import NAMES, is_caught_by_its_episode
from tests.simulation.bugs.usage import USAGE_BUGS, is_caught
from tests.simulation.histories import History

_SEEDS_A_ROUND = 50  # for each process
_USAGE_EVERY = 25  # seeds


def _tune():
    gc.freeze()
    tune_interpreter()


def _play(seed):
    tally, began = Counter(), time.process_time()
    replay = f"python -m tests.simulation.replay {seed}"
    try:
        error = History.of(seed).breaks(tally)
        if not error and seed % _USAGE_EVERY == 0:
            replay = f"python -c 'from tests.simulation.usage import play; play({seed})'"
            error = usage.breaks(seed, tally)
    except Exception:
        error = traceback.format_exc()
    if error:
        print(f"FAILED: {error}\n  {replay}", flush=True)
        tally["FAILED: histories"] += 1
    tally["took: seconds of processor time"] = time.process_time() - began
    return tally


def _catch(bug):
    caught = is_caught(bug) if bug in USAGE_BUGS else is_caught_by_its_episode(bug)
    print(f"planted bug, {bug}: {'caught' if caught else 'MISSED'}", flush=True)
    return caught


def soak(pool, jobs, sweeps, seed):
    tally = Counter()
    while tally["simulated: sweeps"] < sweeps:
        seeds = range(seed, seed := seed + jobs * _SEEDS_A_ROUND)
        for each in pool.map(_play, seeds):
            tally.update(each)
        print(f"{tally['simulated: sweeps']:,} sweeps, to seed {seeds[-1]}", file=sys.stderr)
    for name, count in sorted(tally.items()):
        print(f"{count:>10,.0f}  {name}", flush=True)
    return not tally["FAILED: histories"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=100_000, help="at least so many")
    parser.add_argument("--seed", type=int, default=0, help="the first; each history has one of its own")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="processes")
    parser.add_argument("--no-bugs", action="store_true", help="plant none")
    given = parser.parse_args()
    with ProcessPoolExecutor(given.jobs, initializer=_tune) as pool:
        held = soak(pool, given.jobs, given.sweeps, given.seed)
        caught = list(pool.map(_catch, () if given.no_bugs else [*NAMES, *USAGE_BUGS]))
    return 0 if held and all(caught) else 1


if __name__ == "__main__":
    sys.exit(main())
