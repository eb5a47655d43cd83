import shlex

import pytest

from ray_reaper.api.status import Entry, Mode, Reason, Verdict
from ray_reaper.views.notices import CLUSTER_KINDS, Change, Kind, Notice, messages_of

BREAKER = Change(Kind.BREAKER_TRIPPED)
formats = pytest.mark.parametrize("format", ["slack", "json"])


def change(name, kind=Kind.PLANNED, labels=None, **fields):
    usual = {"project": "acme-ml", "region": "us-central1", "state": "RUNNING", "message": "idle for 2h"}
    entry = Entry(name=name, verdict=Verdict.KEEP, reason=Reason.CONFIRMING, **usual | fields)
    return Change(kind, entry, labels or {})


def messages(changes, format="slack", store="gs://acme-reaper", policy="team/idle"):
    return messages_of(Notice(*policy.split("/"), Mode.DRY_RUN, changes, store, True), format)


def mixed(count):
    return [change(f"{kind.lower()}-{n:03}", kind) for n in range(count) for kind in reversed(CLUSTER_KINDS)]


@formats
def test_every_change_is_in_one_message_and_a_message_lists_exactly_those_that_it_names(format):
    changes = mixed(130)
    sent = messages([*changes, BREAKER], format)
    for body, named in sent:
        text = str(body)
        assert {c.entry.name for c in changes if c.entry.name in text} == {
            c.entry.name for c in named if c.entry
        }
        assert (BREAKER in named) == ("Breaker tripped" in text or body.get("breakerTripped", False))
    assert sorted(id(c) for _, named in sent for c in named) == sorted(map(id, [*changes, BREAKER]))


@formats
def test_no_change_gives_no_message_and_a_tripped_breaker_gives_one(format):
    assert messages([], format) == []
    assert [named for _, named in messages([BREAKER], format)] == [[BREAKER]]


@formats
def test_cluster_is_listed_under_its_last_change_and_used_again_is_never_dropped(format):
    used, planned, reaped = (change("a", kind) for kind in (Kind.USED_AGAIN, Kind.PLANNED, Kind.REAPED))
    assert [named for _, named in messages([used, planned, reaped], format)] == [[used, reaped]]


def test_json_has_at_most_100_of_a_kind_and_omits_none():
    bodies = [body for body, _ in messages(mixed(230), "json")]
    for key in ("planned", "reaped", "stillBilling", "usedAgain"):
        assert [len(body[key]) for body in bodies] == [100, 100, 30]
    assert {(body["policy"], body["omitted"]) for body in bodies} == {("team/idle", 0)}


def test_chat_gets_planned_clusters_first_in_full_messages_that_have_only_text():
    sent = messages(mixed(40))
    assert {c.kind for c in [c for _, named in sent for c in named][:40]} == {Kind.PLANNED}
    assert all(list(body) == ["text"] and "(dry run" in body["text"] for body, _ in sent)
    assert all(3600 < len(body["text"]) < 4000 for body, _ in sent[:-1])
    assert "*Newly planned* (40, continued)" in sent[1].body["text"]


@pytest.mark.parametrize("filler", ["x", "&", "@", "<", "a.", "😀", "\n", "\ud800"])
@pytest.mark.parametrize("store_length", [10, 880, 5000])
def test_chat_message_fits_and_names_its_clusters_whatever_the_text(filler, store_length):
    long = filler * 5000
    names = [f"{n}{'n' * 62}" for n in range(3)]
    fields = {"message": long.replace("\ud800", "é"), "reap_at": "2026-12-25T09:10:00Z"}
    changes = [change(name, labels={"k": long}, **fields) for name in names]
    changes.append(change("n" * 5000, Kind.USED_AGAIN, {"k": long}, **fields))
    sent = messages(
        [BREAKER, *changes], store="gs://" + "s" * store_length, policy=f"{'n' * 63}/{'p.' * 126}"
    )
    texts = [body["text"] for body, _ in sent]
    assert max(len(text.encode()) for text in texts) < 4000 and all(named for _, named in sent)
    assert all(f"• {name} (acme-ml" in "".join(texts) for name in names)


def test_chat_offers_a_keep_for_a_day():
    _, command, _ = messages([change("gpu-7")])[0].body["text"].split("`")
    assert shlex.split(command) == [
        *("ray-reaper", "keep", "gpu-7", "--project", "acme-ml", "--region", "us-central1"),
        *("--for", "1d", "--store", "gs://acme-reaper"),
    ]


@pytest.mark.parametrize("store", ["/srv/a`b", "/srv/a\nb", "/" + "s" * 2000], ids=["tick", "line", "long"])
def test_chat_offers_a_hold_if_it_cannot_show_the_keep_command_exactly(store):
    text = messages([change("gpu-7")], store=store)[0].body["text"]
    assert "To hold it: `kubectl" in text and "ray-reaper keep" not in text


@pytest.mark.parametrize(
    "lure",
    ["<!channel>", "<users/all>", "@here", "#general", "https://", "b.example", "mailto:x", "&lt;", "`"],
)
def test_no_sentence_or_label_makes_a_mention_or_a_link_in_chat(lure):
    text = messages([change("a", Kind.REAPED, {"k": lure}, message=f"see {lure} now")])[0].body["text"]
    assert lure not in text and " now" in text
