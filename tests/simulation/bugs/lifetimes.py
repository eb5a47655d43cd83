"""Bugs in how long a cluster may live."""

from dataclasses import replace

from ray_reaper.core import lifetime
from ray_reaper.core.evidence import case
from ray_reaper.core.evidence.activity import Connected, Idle
from tests.simulation.bugs.planting import bug, wrapped
from tests.simulation.world import services
from tests.simulation.world.truth import IDLE_LABEL, MAX_AGE_LABEL

_USED = "was used within its TTL"
_NOTEBOOKS = "one_notebook_is_left_open_and_others_run_short_cells"


def _a_notebook_reads_as(change):
    def activity(real, cluster):
        return change(answer) if isinstance(answer := real(cluster), Connected) else answer

    return wrapped(services, "_activity", activity)


def _without_the_label(label):
    def lifetime_of(real, cluster, spec):
        return real(replace(cluster, labels={k: v for k, v in cluster.labels.items() if k != label}), spec)

    return wrapped(case, "lifetime_of", lifetime_of)


@bug("had work", episode="a_notebook_is_open_on_a_finished_runs_cluster")
def an_open_notebook_counts_as_idle():
    return _a_notebook_reads_as(lambda answer: Idle(answer.last_use))


@bug(_USED, episode=_NOTEBOOKS)
def a_cell_whose_end_ray_does_not_give_is_no_sign_of_life():
    return _a_notebook_reads_as(lambda answer: replace(answer, task_count=0))


@bug("orphan kept", episode=_NOTEBOOKS)
def a_notebook_that_is_left_open_stays_for_ever():
    def lifetime_of(real, cluster, spec):
        return real(cluster, spec.model_copy(update={"connected_idle_ttl": None}))

    return wrapped(case, "lifetime_of", lifetime_of)


@bug(_USED, episode="owners_label_their_clusters")
def the_idle_label_is_ignored():
    return _without_the_label(IDLE_LABEL)


@bug("orphan kept", episode="owners_label_their_clusters")
def the_max_age_label_is_ignored():
    return _without_the_label(MAX_AGE_LABEL)


@bug(_USED, episode="owners_label_their_clusters")
def a_label_that_is_no_duration_is_ignored():
    def lifetime_of(real, *given):
        return (found := real(*given)).without_bad_label or found

    return wrapped(case, "lifetime_of", lifetime_of)


@bug("orphan kept", episode="an_owner_asks_for_more_than_max_age")
def a_label_can_lengthen_max_age():
    def lifetime_of(real, cluster, spec):
        return real(cluster, spec.model_copy(update={"max_age": None}))

    return wrapped(case, "lifetime_of", lifetime_of)


@bug(_USED, episode="two_overrides_match_one_cluster")
def the_last_override_that_matches_wins():
    def may_apply(real, cluster, spec):
        return real(cluster, spec.model_copy(update={"overrides": (spec.overrides or ())[::-1]}))

    return wrapped(lifetime, "_may_apply", may_apply)
