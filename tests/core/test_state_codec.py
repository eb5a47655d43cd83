"""A state's stored form: whole after a round trip, and small enough for Kubernetes."""

import base64
import gzip
import json
import string
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from random import Random

import pytest

from ray_reaper.api.status import Reason
from ray_reaper.core.state import codec
from ray_reaper.core.state.codec import decode_state, encode_state
from ray_reaper.core.state.document import MOST_RECORDS, PolicyState
from ray_reaper.core.state.record import Due, Planned, Record, Seen, SentDelete, StillBilling, Stretch, Watch
from tests.support.scene import NOW, ago, cluster
from tests.support.sweeps import restored

# Never written again: it stands for what users have stored.
VERSION_1 = Path(__file__).with_name("state_version_1.json")


def with_every_part():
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
    return PolicyState("team/a", records | {cluster("c").identity: Record("y")}, last_sweep=NOW)


def test_every_part_of_a_record_comes_back_beside_records_that_lack_it():
    assert restored(with_every_part()) == with_every_part()


def test_a_document_of_version_1_opens_whole():
    stored = json.loads(VERSION_1.read_text())
    assert decode_state(stored) == with_every_part()
    assert encode_state(with_every_part()) | {"data": ""} == stored | {"data": ""}


def edited(edit):
    """Return the stored document, after an edit of the JSON inside it."""
    stored = json.loads(VERSION_1.read_text())
    edit(fields := json.loads(gzip.decompress(base64.b64decode(stored["data"]))))
    return stored | {"data": base64.b64encode(gzip.compress(json.dumps(fields).encode())).decode()}


def columns(fields):
    return fields["records"]["records"]["fields"]


def test_fields_that_a_document_lacks_or_that_a_later_release_added_do_no_harm():
    def as_of_another_release(fields):
        columns(fields)["later"] = columns(fields).pop("warned")
        for name in fields.keys() - {"records"}:
            del fields[name]

    state = decode_state(edited(as_of_another_release))
    assert [record.warned for record in state.records.values()] == [False] * 3
    flags = state.dry_run, state.paused, state.leases_doubted
    assert (flags, state.reaped_total, state.left_out, state.generation) == ((True, False, False), 0, 0, 0)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (lambda: 1, "no version"),
        (lambda: {"data": ""}, "no version"),
        (lambda: edited(len) | {"version": 2}, "version 2"),
        (lambda: edited(len) | {"data": edited(len)["data"] + "!"}, "data"),
        (lambda: edited(lambda fields: fields["records"]["names"].pop()), "data"),
        (lambda: edited(lambda fields: columns(fields)["state"].append("")), "data"),
        (
            lambda: edited(lambda f: [f["records"]["names"].pop(), f["records"]["created"]["times"].pop()]),
            "data",
        ),
        (lambda: edited(lambda fields: fields["records"]["created"]["times"].append(0)), "data"),
        (lambda: edited(lambda fields: fields["records"].update(names=["a", "b", "c"])), "data"),
        (lambda: edited(lambda fields: columns(fields)["usage"][1][0].__setitem__(0, -1)), "data"),
        (lambda: edited(lambda fields: columns(fields)["usage"][1][0].__setitem__(1, 2**35)), "data"),
    ],
)
def test_a_damaged_document_is_refused_with_its_cause(stored, cause):
    with pytest.raises(ValueError, match=cause):
        decode_state(stored())


def test_with_no_room_even_without_labels_only_the_last_stretch_of_usage_stays(monkeypatch):
    stretches = tuple(Stretch(hour, hour + 1, "idle", False, 1.0) for hour in range(3))
    state = PolicyState(records={cluster().identity: Record("x", usage=stretches)})
    monkeypatch.setattr(codec, "ROOM_FOR_DATA", len(encode_state(state)["data"]))
    assert restored(state) == state
    monkeypatch.setattr(codec, "ROOM_FOR_DATA", 0)
    assert restored(state).records[cluster().identity].usage == stretches[2:]


def test_the_data_leaves_room_for_the_rest_of_the_object():
    assert codec.ROOM_FOR_DATA + 4000 < codec.MOST_BYTES == 2**20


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
