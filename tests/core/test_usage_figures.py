from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_reaper.core.history.lines import decode_any, encode_line, encode_usage
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.core.history.usage import FAR_FUTURE, Usage
from tests.support.history import at, line
from tests.support.usage import used

MARCH, END = Period.month("2025-03"), 31 * 24
DOINGS = ["unknown", "idle", "connected", "busy"]


def counted(*lines, ttls=(2,), period=MARCH, now=FAR_FUTURE):
    usage = Usage(period, Grouping.parse("project"), [timedelta(hours=ttl) for ttl in ttls], now)
    for cluster, spans in usage.by_cluster(lines).items():
        usage.count(cluster, spans)
    return usage


def spend(of):
    return of.spent, of.unused, of.unknown


def what_ifs(usage):
    return [(row.reaped, row.saved, row.interrupted) for row in usage.what_ifs]


def story(text, start=0):
    """Each letter is an hour at $2: busy, connected, idle, unknown, `p` for idle and protected, or a gap."""
    doings = {doing[0]: doing for doing in DOINGS} | {"p": "idle"}
    hours = enumerate(text, start)
    return [used(doings[c], hour, hour + 1, protected=c == "p") for hour, c in hours if c != " "]


def test_unused_is_idle_and_connected_and_is_split_by_day():
    usage = counted(*story("bbiicuu", start=21))
    assert spend(usage.total) == spend(usage.rows["acme-ml"]) == (14, 6, 4)
    assert {day: spend(each) for day, each in usage.days.items()} == {
        date(2025, 3, 1): (6, 2, 0),
        date(2025, 3, 2): (8, 4, 4),
    }


HOURS = st.integers(0, 12)
LINES = st.builds(
    lambda doing, start, length, cost, protected: used(
        doing, start, start + length, "one", cost, protected=protected
    ),
    *(st.sampled_from(DOINGS), HOURS, HOURS, st.sampled_from([None, "1.00", "3.00"]), st.booleans()),
)


@given(st.lists(LINES, max_size=8))
def test_time_that_lines_share_counts_once_as_the_busiest_dearest_and_most_protected(lines):
    hourly = []
    for hour in range(24):
        if covering := [each for each in lines if each.start <= at(hour) < each.time]:
            doing = max((each.activity for each in covering), key=DOINGS.index)
            cost = max(each.hourly_cost or "" for each in covering) or None
            protected = any(each.protected for each in covering)
            hourly.append(used(doing, hour, hour + 1, cost=cost, protected=protected))
    found, expected = counted(*lines, *lines), counted(*hourly)
    assert (found.total, found.what_ifs) == (expected.total, expected.what_ifs)


@pytest.mark.parametrize(
    ("text", "idle", "connected"),
    [
        ("biib", (0, 0, 0), (0, 0, 0)),
        ("biiib", (1, 2, 1), (1, 2, 1)),
        ("biiiii", (1, 6, 0), (1, 6, 0)),
        ("iiiccc", (1, 2, 1), (1, 8, 0)),
        ("cccb", (0, 0, 0), (1, 2, 1)),
        ("iiuii", (0, 0, 0), (0, 0, 0)),
        ("ii ii", (0, 0, 0), (0, 0, 0)),
        ("iipii", (0, 0, 0), (0, 0, 0)),
        ("ppppb", (0, 0, 0), (0, 0, 0)),
        ("iiiuu", (1, 2, 0), (1, 2, 0)),
        ("iiiu b", (1, 2, 1), (1, 2, 1)),
        ("iiiuiiipb", (2, 4, 2), (2, 4, 2)),
        ("iiibiiii", (2, 6, 1), (2, 6, 1)),
    ],
)
def test_each_unbroken_unprotected_run_longer_than_the_ttl_is_reaped(text, idle, connected):
    assert what_ifs(counted(*story(text))) == [idle, connected]


@pytest.mark.parametrize(
    ("start", "march", "april"),
    [(END - 3, (1, 2, 1), (0, 4, 0)), (END - 2, (0, 0, 0), (1, 6, 1)), (END - 1, (0, 0, 0), (1, 6, 1))],
)
def test_a_run_is_reaped_where_its_ttl_passed_and_saves_where_it_was_billed(start, march, april):
    lines = story("iiiiib", start)
    assert what_ifs(counted(*lines))[0] == march
    assert what_ifs(counted(*lines, period=Period.month("2025-04")))[0] == april


def test_a_line_is_cut_at_the_edges_of_the_period():
    assert spend(counted(used("idle", 0, 10), period=Period(at(3), at(7))).total) == (8, 8, 0)


def test_the_shortest_harmless_ttl_needs_time_that_was_seen():
    usage = counted(*story("iiibiiiiiiiii"), ttls=(8, 1, 4))
    assert usage.shortest_harmless("idleTTL").ttl == timedelta(hours=4)
    assert counted(*story("iiib")).shortest_harmless("idleTTL") is None
    assert counted(*story("uuuu")).shortest_harmless("idleTTL") is None


def test_no_ttl_is_harmless_by_runs_that_still_go_on():
    going_on, ended = story("iiiii", start=100), used("idle", 0, 5, "two")
    assert counted(*going_on, now=at(106)).shortest_harmless("idleTTL") is None
    assert counted(*going_on, ended, now=at(106)).shortest_harmless("idleTTL").reaped == 2


@pytest.mark.parametrize(
    ("created", "first_line", "hours"), [(-100, 0, 0), (-100, 9, 9), (8.75, 9, 0), (6, 9, 3)]
)
def test_time_before_a_clusters_first_line_is_estimated_apart_and_lowers_the_share(
    created, first_line, hours
):
    total = counted(used("idle", first_line, first_line + 1, create_time=at(created))).total
    assert (total.spent, total.earlier, total.unused_share) == (2, 2 * hours, 1 / (1 + hours))


def test_unknown_time_and_gaps_are_what_could_not_be_seen():
    usage = counted(*story("biu  i"))
    assert (usage.seen_seconds, usage.unseen_seconds) == (3 * 3600, 3 * 3600)


@pytest.mark.parametrize(
    ("text", "outcome", "hours"),
    [("biii", "Reaped", 3), ("biiu", "Reaped", 2), ("iiib", "Reaped", 0), ("biii", "AlreadyGone", 0)],
)
def test_a_run_that_a_delete_ended_was_cut_short(text, outcome, hours):
    usage = counted(*story(text), line("deleted", hours=4, outcome=outcome))
    assert (usage.cut_short, usage.shortest_cut) == (bool(hours), timedelta(hours=hours) or None)


def test_namesakes_are_different_clusters():
    others = ({"project": "lab"}, {"region": "us-east4"}, {"create_time": at(-5)}, {"create_time": None}, {})
    assert counted(*(used("idle", 0, 1, **other) for other in others)).total.spent == 10


def test_the_twenty_most_wasteful_clusters_keep_their_timelines():
    lines = [
        used(doing, *hours, str(n))
        for n in range(30)
        for doing, hours in (("busy", (-1, 0.5)), ("idle", (1, 1 + n / 2)))
    ]
    found = counted(*lines).most_wasteful
    assert [(each.cluster[2], each.unused) for each in found] == [(str(n), n) for n in range(29, 9, -1)]
    assert [span[:2] for span in found[0].timeline] == [
        (at(0).timestamp(), at(0.5).timestamp()),
        (at(1).timestamp(), at(15.5).timestamp()),
    ]


def test_a_usage_line_has_its_published_form():
    assert encode_usage(usage := used("idle", 9, 17.5)) == (
        b'{"version":1,"event":"usage","from":"2025-03-01T09:00:00Z","time":"2025-03-01T17:30:00Z",'
        b'"activity":"idle","protected":false,"project":"acme-ml","region":"us-central1","name":"one",'
        b'"createTime":"2025-02-24T20:00:00Z","labels":{"team":"search"},"projectLabels":{},'
        b'"hourlyCost":"2.00"}\n'
    )
    assert decode_any(encode_usage(usage)) == usage


def test_an_event_that_has_the_word_usage_is_still_an_event():
    event = line("deleted", "usage", labels={"event": "usage"})
    assert decode_any(encode_line(event)) == event


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (used("asleep", 0, 1), "its activity cannot be"),
        (used("idle", 2, 1), "later than"),
        (used("idle", 0, 25), "over a day"),
    ],
)
def test_a_damaged_usage_line_says_what_is_wrong(line, said):
    with pytest.raises(ValueError, match=said):
        decode_any(encode_usage(line))
