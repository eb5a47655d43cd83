"""Bugs in the usage that is recorded. They need its own histories, since no episode writes any."""

from dataclasses import replace
from unittest.mock import patch

from ray_reaper.backends import lasting
from ray_reaper.core.history import usage
from ray_reaper.core.state import stretches
from ray_reaper.store.history.writer import HistoryWriter
from tests.simulation.bugs.planting import wrapped
from tests.simulation.usage import SWEEPERS, breaks


def stretches_are_not_saved_with_the_state():
    def encode_state(real, state):
        return real(replace(state, records={key: r._replace(usage=()) for key, r in state.records.items()}))

    return wrapped(lasting, "encode_state", encode_state)


def a_stretch_is_forgotten_before_the_store_has_it():
    def draw_usage_from(real, self, source):
        def next_and_forget():
            if portion := source():
                portion[1]()
            return portion

        real(self, next_and_forget)

    return wrapped(HistoryWriter, "draw_usage_from", draw_usage_from)


def time_that_two_policies_saw_counts_twice():
    return patch.object(usage, "without_overlaps", sorted)


def an_open_notebook_counts_as_work():
    return wrapped(stretches, "word_for", lambda real, activity: real(activity).replace("connected", "busy"))


# Each with the seed to try first. Later ones are tried too, as a change to the product alters histories.
USAGE_BUGS = {
    plant.__name__.replace("_", " "): (plant, seed)
    for plant, seed in (
        (stretches_are_not_saved_with_the_state, 0),
        (a_stretch_is_forgotten_before_the_store_has_it, 8),
        (time_that_two_policies_saw_counts_twice, 1),
        (an_open_notebook_counts_as_work, 0),
    )
}


def is_caught(name):
    plant, seed = USAGE_BUGS[name]
    with plant():
        errors = map(breaks, range(seed, 100, len(SWEEPERS)))
        return any(error and error.invariant == "wrong dollars" for error in errors)
