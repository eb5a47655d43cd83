"""Whether a history catches a planted bug."""

from tests.simulation.bugs import deletes, evidence, holds, lifetimes, records, scopes, store, verdicts, veto  # noqa: F401
from tests.simulation.bugs.planting import BUGS
from tests.simulation.histories import History

NAMES = list(BUGS)


def is_caught(name, history):
    with BUGS[name].plant():
        return bool(error := history.breaks()) and not error.invariants.isdisjoint(BUGS[name].invariants)


def is_caught_by_its_episode(name):
    return is_caught(name, History.of_episode(BUGS[name].episode))
