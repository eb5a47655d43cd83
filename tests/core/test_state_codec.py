"""A state's stored form: whole after a round trip, and small enough for Kubernetes."""

import json
import string
from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from ray_reaper.api.status import Reason
from ray_reaper.core.state.codec import decode_state, encode_state
from ray_reaper.core.state.document import MOST_RECORDS, PolicyState
from ray_reaper.core.state.record import Due, Planned, Record, Seen, SentDelete, StillBilling, Stretch, Watch
from tests.support.scene import NOW, ago, cluster
from tests.support.sweeps import restored


def test_every_part_of_a_record_comes_back_beside_records_that_lack_it():
    times = [ago(f"{minutes}m") + timedelta(microseconds=minutes) for minutes in range(1, 14)]
    full = Record(
        "acme-ml",
        Seen(times[0], (1, 8), "busy", *times[1:4]),
        "RUNNING",
        {"équipe": "検索"},
        0.1 + 0.2,
        *times[4:6],
        Planned(Reason.IDLE, times[6], 2, *times[7:9]),
        Due(times[9], "the window closed"),
        times[10],
        SentDelete(Reason.IDLE, "idle for 3h", 7, accepted=True),
        StillBilling("403", times[11]),
        Watch(Reason.NO_HEADER, times[12], 1.25, had_live_row=True, observed=True, used_again=True),
        (Stretch(1_700_000_000, 1_700_003_600, "connected", True, 0.3, "minimum"),),
        "estimated",
        warned=True,
    )
    records = {cluster("a", age=None).identity: Record("x"), cluster("b").identity: full}
    state = PolicyState("team/a", records | {cluster("c").identity: Record("y")}, last_sweep=NOW)
    assert restored(state) == state


def test_a_state_with_no_record_comes_back():
    assert restored(PolicyState("team/a")) == PolicyState("team/a")


def largest_state(name_length, label_length):
    """A month-old trial in 500 projects, in which every cluster is planned, warned of and watched."""
    random = Random(1)

    def moment():
        return NOW - timedelta(days=30) * random.random()

    def word(length):
        return "".join(random.choices(string.ascii_lowercase + string.digits, k=length))

    sweeps, records = [moment() for _ in range(2000)], {}
    for _ in range(MOST_RECORDS):
        project, since, used = random.randrange(500), random.choice(sweeps), moment()
        cost, basis = random.choice([(0.2559, None), (1.5, "otherRegion"), (32.77, "estimated")])
        delivered = since + timedelta(microseconds=954_377)
        began = int(max(used, ago("9h")).timestamp())
        place = f"{10**11 + project * 7919317}/locations/{random.choice(['us-central1', 'europe-west4'])}"
        records[f"projects/{place}/persistentResources/{word(name_length)}", moment()] = Record(
            f"project-{project}",
            Seen(NOW, (1, random.randrange(9)), "idle", NOW, used),
            "RUNNING",
            {"app": "scale-forecasting", "run": word(label_length)},
            cost,
            planned=Planned(Reason.IDLE, since, 100, NOW, delivered),
            watch=Watch(Reason.IDLE, since, round(random.uniform(0, 1000), 6), observed=True),
            usage=(Stretch(began, int(NOW.timestamp()), "idle", False, cost, basis),),
            cost_basis=basis,
            warned=True,
        )
    return PolicyState("team/a", records)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name_length", "label_length", "keeps_labels"), [(63, 4, True), (40, 12, True), (63, 63, False)]
)
def test_ten_thousand_records_fit_in_one_mebibyte_and_only_labels_give_way(
    name_length, label_length, keeps_labels
):
    state = largest_state(name_length, label_length)
    stored = json.dumps(encode_state(state))
    assert len(stored) < 2**20 - 4000
    if not keeps_labels:
        state = replace(state, records={key: r._replace(labels={}) for key, r in state.records.items()})
    assert decode_state(json.loads(stored)) == state
