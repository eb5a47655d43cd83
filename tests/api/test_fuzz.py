"""Every parser, fed damaged copies of good input. `make fuzz` runs these for longer, from a random seed."""

import base64
import gzip
import json
from contextlib import suppress
from datetime import UTC, timedelta
from pathlib import Path

import click
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ray_reaper.api.policy import PolicySpec, Window
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.durations import parse_duration
from ray_reaper.api.values.ranges import parse_request
from ray_reaper.api.values.times import parse_clock, parse_until
from ray_reaper.backends.loading import load
from ray_reaper.cli.output.savings import report_json, report_text
from ray_reaper.cli.output.usage import usage_json, usage_notes, usage_text, what_if_json, what_if_text
from ray_reaper.core.evidence.activity import Idle
from ray_reaper.core.history.lines import encode_line, encode_usage
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.core.state.codec import decode_state, encode_state
from ray_reaper.core.windows import is_open, next_opening
from ray_reaper.policyfile.manifests import read_manifests
from ray_reaper.store.history.reader import HistoryReader, tally_of, usage_of
from tests.support.history import line
from tests.support.memory_store import MemoryStore
from tests.support.scene import NOW, cluster
from tests.support.sweeps import Sweeps, restored
from tests.support.usage import used

EXAMPLES = sorted((Path(__file__).parents[2] / "manifests" / "examples").iterdir())
RELEASED = json.loads((Path(__file__).parents[1] / "release/0.2.0/operator.json").read_text())
_SCRAPS = (
    st.text("0123456789.:+-TZdhmsw \n\t\"'[]{}&*!#,", max_size=4) | st.text(max_size=2) | st.just("9" * 25)
)


@st.composite
def damaged(draw, *originals):
    text = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(_SCRAPS) + text[start + draw(st.integers(0, 3)) :]
    return text


@pytest.mark.parametrize(
    ("parse", "originals", "is_sound"),
    [
        (parse_duration, ("0", "1h30m", "1.5w", "250ms"), lambda d: NOW - d <= NOW <= NOW + d * 100),
        (parse_request, ("8", "2..16", "auto..16"), lambda r: 1 <= (r.minimum or 1) <= (r.maximum or 1)),
        (parse_until, ("2027-01-15", "2027-01-15T10:00:00.5+05:30"), lambda moment: moment.tzinfo is UTC),
        (parse_clock, ("22:00", "6:30", "24:00"), lambda time: timedelta(0) <= time <= timedelta(hours=24)),
    ],
    ids=["duration", "range", "date", "time of day"],
)
def test_a_value_is_usable_or_refused_with_a_form_that_works(parse, originals, is_sound):
    values, refusals = [], []

    @given(damaged(*originals))
    @example(originals[0])
    def read(text):
        try:
            values.append(parse(text))
        except ValueError as error:
            refusals.append(error)
            assert "write" in str(error) and str(error).isprintable()
        else:
            assert is_sound(values[-1])

    read()
    assert values and refusals


def test_a_damaged_window_is_refused_or_both_opens_and_closes():
    sound = json.dumps({"days": ["Mon"], "from": "22:00", "to": "06:00", "timeZone": "Europe/Oslo"})
    openings = []

    @given(damaged(sound))
    @example(sound)
    def read(text):
        with suppress(json.JSONDecodeError, PolicyError):
            windows = [Window.parse(json.loads(text))]
            openings.append(opening := next_opening(windows, NOW))
            assert is_open(windows, opening) and not is_open(windows, opening - timedelta(seconds=1))

    read()
    assert openings


def test_a_damaged_file_is_refused_in_words_or_is_still_a_dry_run():
    sound, dry_runs, refusals = [path.read_text(encoding="utf-8") for path in EXAMPLES], [], []

    @given(damaged(*sound))
    def read(text):
        try:
            specs = [PolicySpec.parse(each.raw_spec()) for each in read_manifests(text.encode())]
        except PolicyError as error:
            refusals.append(error)
            assert str(error).isprintable()
        else:
            dry_runs.extend(spec for spec in specs if spec.dry_run)
            assert all(spec.dry_run for spec in specs) or "dryRun: true" not in text

    read()
    assert dry_runs and refusals


def _places(node, at=()):
    yield at
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield from _places(child, (*at, key))


_ODD = st.sampled_from(
    [None, True, -1, 10**30, float("inf"), "", "nan", "2026-12-25", [], [[]], {}, {"a": 1}]
)


@st.composite
def damaged_json(draw, *originals):
    """One value is replaced or, if it is text, perhaps only damaged."""
    root = [json.loads(json.dumps(draw(st.sampled_from(originals))))]
    parent, key = root, 0
    for step in draw(st.sampled_from(list(_places(root[0])))):
        parent, key = parent[key], step
    parent[key] = draw(damaged(parent[key]) | _ODD if isinstance(parent[key], str) else _ODD)
    return root[0]


def test_a_damaged_state_document_is_refused_in_words_or_can_be_stored_again():
    sweeps = Sweeps(dryRun=True, confirmations=1)
    sweeps.sweep([cluster("a"), cluster("b", age=None)], ray=Idle(NOW))
    sound, states, refusals = encode_state(sweeps.state), [], []
    inside = json.loads(gzip.decompress(base64.b64decode(sound["data"])))

    def packed(fields):
        return sound | {"data": base64.b64encode(gzip.compress(json.dumps(fields).encode())).decode()}

    @given(damaged_json(sound) | damaged_json(inside).map(packed))
    @example(sound)
    def read(stored):
        try:
            states.append(decode_state(stored))
        except ValueError as error:
            refusals.append(error)
            assert str(error).isprintable()
        else:
            encode_state(states[-1])

    read()
    assert states and refusals


def test_a_damaged_line_of_history_is_passed_over_in_words_or_adds_up():
    stretches = used("idle", 0, 10, project_labels={"team": "vision"}), used("connected", 30, 40, "two")
    events = line("wouldReap", hours=3, trial=0), line("deleted", hours=40)
    sound = [each.decode() for each in (*map(encode_usage, stretches), *map(encode_line, events))]
    march, ttls, warnings, totals = Period.month("2025-03"), {timedelta(hours=1): "1h"}, [], set()

    @given(
        damaged(*sound) | damaged_json(*map(json.loads, sound)).map(json.dumps),
        st.sampled_from(["cluster", "label:team", "project-label:team"]).map(Grouping.parse),
    )
    @example(
        sound[0].replace('"from":"2025-03-01', '"from":"2025-02-01').replace("03-01T10", "03-21T10"),
        Grouping.parse("cluster"),
    )
    @example(sound[0].replace("2.00", "20.0"), Grouping.parse("cluster"))
    def read(text, grouping):
        store = MemoryStore("/memory", lambda: NOW)
        store.put("history/2025-03-01/lines.jsonl", "".join([*sound, text]).encode(errors="replace"))
        reader = HistoryReader(store, warnings.append)
        usage = usage_of(reader, march, grouping, list(ttls), lambda _: None)
        tally = tally_of(reader, march, grouping, lambda _: None)
        json.dumps([usage_json(usage), what_if_json(usage, ttls), report_json(tally, None)], allow_nan=False)
        shown = *usage_text(usage), *what_if_text(usage, ttls), *usage_notes(usage)
        assert all(click.unstyle(each).isprintable() for each in (*shown, *report_text(tally, "", None)))
        total = usage.total
        assert all(0 <= row.saved <= total.unused <= total.spent for row in usage.what_ifs)
        # One line can neither take away the others' 20 hours, nor add more than a day to them.
        assert 20 <= usage.seen_seconds / 3600 <= 44 and total.spent >= 40
        totals.add(total.spent)

    read()
    assert warnings and all(warning.isprintable() for warning in warnings) and len(totals) > 1


def test_a_releases_damaged_status_opens_as_a_state_that_can_be_stored_and_read():
    policies, found = [policy for scene in RELEASED.values() for policy in scene["stored"].values()], []

    @given(st.data())
    def read(data):
        policy = data.draw(st.sampled_from(policies))
        status = policy["status"]
        in_memory = damaged_json(status["memory"]).map(lambda memory: status | {"memory": memory})
        loaded = load(None, policy | {"status": data.draw(in_memory | damaged_json(status))}, NOW)
        found.append(bool(loaded.damage))
        assert restored(loaded.state).records.keys() == loaded.state.records.keys()
        assert not loaded.damage or loaded.state.forgotten_at == NOW

    read()
    assert set(found) == {True, False}


@pytest.mark.parametrize("count", ["101", "-1", "many"])
def test_a_releases_count_that_cannot_be_right_is_damage(count):
    (policy,) = json.loads(json.dumps(RELEASED["confirming"]["stored"])).values()
    for lines in policy["status"]["memory"]["clusters"].values():
        lines[:] = [" ".join([*line.split()[:2], count, *line.split()[3:]]) for line in lines]
    loaded = load(None, policy, NOW)
    assert (loaded.state.records, bool(loaded.damage)) == ({}, True)
