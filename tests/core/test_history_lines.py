import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ray_reaper.api.values.times import format_time
from ray_reaper.core.history.lines import LONGEST_LINE, HistoryEvent, decode_line, encode_line
from tests.support.history import line

VERSION_1 = {
    "version": 1,
    "event": "wouldReap",
    "time": "2025-03-01T05:00:00Z",
    "policy": "ml/reaper",
    "project": "acme-ml",
    "region": "us-central1",
    "name": "one",
    "createTime": "2025-02-24T20:00:00Z",
    "labels": {"team": "search"},
    "reason": "Idle",
    "message": "idle for 3h",
    "hourlyCost": "2.00",
    "trialSince": "2025-03-01T00:00:00Z",
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


def decoded(**changes):
    return decode_line(json.dumps(VERSION_1 | changes).encode())


def test_a_trials_line_has_the_stored_form():
    assert json.loads(encode_line(line("wouldReap", hours=5))) == VERSION_1


def test_a_deletes_line_adds_the_outcome_the_evidence_and_the_resource():
    fields = json.loads(encode_line(line("deleted")))
    assert fields.keys() ^ VERSION_1.keys() == {"outcome", "evidence", "resource", "trialSince"}
    assert (fields["outcome"], fields["message"]) == ("Reaped", "idle for 3h; it ended")
    assert fields["resource"]["name"].endswith("/one") and fields["evidence"]["state"] == "RUNNING"


@pytest.mark.parametrize("event", HistoryEvent)
def test_a_line_is_read_as_it_was_written(event):
    written = line(event, cost=None, create_time=None, labels={"größe": 'a\n"b"\u2028'})
    data = encode_line(written)
    assert decode_line(data) == written and len(data.decode().splitlines()) == 1


def test_a_huge_resource_is_left_out_and_the_line_is_kept():
    found = decode_line(encode_line(line("deleted", resource={"x": "x" * LONGEST_LINE})))
    assert found.resource is None and found.evidence and found.outcome == "Reaped"


def test_a_later_releases_fields_and_reasons_are_no_damage():
    assert decoded(colour="red", reason="Novel").reason == "Novel"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"version": 2}, "version 2"),
        ({"event": "born"}, 'event cannot be "born"'),
        ({"time": "2025-03-01T05:00:00"}, "its time"),
        ({"time": "9999-12-31T23:59:59-10:00"}, "year 9999"),
        ({"trialSince": "0001-01-01T00:00:00+10:00"}, "year 1"),
        ({"hourlyCost": "NaN"}, "hourlyCost"),
        ({"hourlyCost": "-1.00"}, "hourlyCost"),
        ({"labels": {"team": 1}}, "labels"),
        ({"message": "x" * LONGEST_LINE}, "bytes long"),
    ],
)
def test_damage_is_named(changes, said):
    with pytest.raises(ValueError, match=said):
        decoded(**changes)


@pytest.mark.parametrize("data", [b"", b"[]", b"\xff\x00", b'{"version":1', b'{"a":' * 40_000])
def test_what_is_no_json_object_is_refused(data):
    with pytest.raises(ValueError, match="not a JSON object"):
        decode_line(data)


def test_any_value_in_any_field_is_refused_or_usable():
    usable = []

    @given(st.sampled_from([*VERSION_1, "outcome", "evidence", "resource"]), JSON)
    @example("hourlyCost", None)
    def read(name, value):
        try:
            usable.append(found := decoded(**{name: value}))
        except ValueError:
            return
        assert format_time(found.time) and float(found.hourly_cost or 0) >= 0
        assert all(isinstance(text, str) for text in (found.policy, found.name, *found.labels.values()))

    read()
    assert usable


def test_a_delete_that_is_about_to_be_sent_has_a_null_outcome_and_all_else():
    data = encode_line(sent := line("deleted", outcome=None))
    fields = json.loads(data)
    assert (fields["outcome"], fields["time"], fields["message"]) == (
        None,
        "2025-03-01T00:00:00Z",
        "idle for 3h",
    )
    assert decode_line(data) == sent and sent.resource and sent.evidence
