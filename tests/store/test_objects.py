import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ray_reaper.core.evidence.store import Keep
from ray_reaper.store import objects
from ray_reaper.store.interface import DamagedError, check_key
from tests.support.stored import cluster

TIMES = st.datetimes().map(datetime.isoformat) | st.sampled_from(["0001-01-01T00:00", "9999-12-31T23:59"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
FIELDS = st.fixed_dictionaries(
    {
        "version": st.just(1),
        "ttlSeconds": st.floats() | st.integers() | VALUES,
        "released": st.booleans() | VALUES,
        "until": st.builds(str.__add__, TIMES, st.sampled_from(["", "Z", "+23:59", "-23:59"])) | VALUES,
    },
    optional={"by": st.text(st.characters()) | VALUES, "reason": st.text(st.characters()) | VALUES},
)
ANY_OBJECT = st.one_of(FIELDS, FIELDS, VALUES).map(lambda value: json.dumps(value).encode()) | st.binary()


def test_any_bytes_are_a_holder_within_the_limits_or_damaged():
    ttls = []

    @given(ANY_OBJECT)
    @example(b"[" * 8000)
    @example(b'{"version": 1, "released": false, "ttlSeconds": ' + b"9" * 5000 + b"}")
    @example(b'{"version": 1, "released": false, "ttlSeconds": ' + b"9" * 400 + b"}")
    @example(b'{"version": 1, "released": false, "ttlSeconds": NaN}')
    @example(b'{"version": 1, "released": false, "ttlSeconds": 30}')
    def read(data):
        with suppress(DamagedError):
            ttl, released = objects.decode_holder(data, "gs://acme")
            ttls.append(ttl)
            assert timedelta(seconds=30) <= ttl <= timedelta(hours=24)
            assert type(released) is bool

    read()
    assert ttls


def test_any_bytes_are_a_printable_keep_or_damaged():
    keeps = []

    @given(ANY_OBJECT)
    @example(b'{"version": 1, "until": "9999-12-31T23:59:59-23:59"}')
    @example(b'{"version": 1, "until": "2027-01-01T00:00:00Z", "reason": "\\u001b[2J\\ud800\\n"}')
    def read(data):
        with suppress(DamagedError):
            keeps.append(keep := objects.decode_keep(data))
            assert keep.until.tzinfo is UTC
            assert keep.by
            assert f"{keep.by}{keep.reason}".isprintable()

    read()
    assert any("[2J" in keep.reason for keep in keeps)


@given(ANY_OBJECT)
def test_any_bytes_give_a_pause_a_printable_reason(data):
    assert objects.decode_pause(data).isprintable()


@given(st.text(st.characters(), max_size=2000))
@example("😀" * 2000)
def test_any_reason_fits_in_a_keep(text):
    until = datetime(2027, 1, 1, tzinfo=UTC)
    data = objects.encode_keep(Keep(until, text, text))
    assert len(data) <= objects.MOST_BYTES
    assert objects.decode_keep(data).until == until


@given(st.text(max_size=20))
@example("..")
def test_any_name_stays_in_its_own_folder(name):
    key = objects.keep_key(cluster(name))
    check_key(key)
    assert key.count("/") == 4


def test_the_formats_of_version_1_are_read():
    holder = b'{"version": 1, "ttlSeconds": 600, "released": true, "added": "later"}'
    keep = b'{"version": 1, "until": "2027-01-15T10:00:00+01:00", "by": "ada", "reason": "demo"}'
    assert objects.decode_holder(holder, "/store") == (timedelta(minutes=10), True)
    assert objects.decode_keep(keep) == Keep(datetime(2027, 1, 15, 9, tzinfo=UTC), "ada", "demo")
    assert objects.keep_key(cluster()) == "keeps/123/us-central1/one/20260101T000000.000000Z.json"


@pytest.mark.parametrize(("field", "value"), [("released", "yes"), ("released", 1), ("ttlSeconds", True)])
def test_a_holder_with_fields_of_the_wrong_type_is_damaged(field, value):
    with pytest.raises(DamagedError, match=f"its {field} is wrong"):
        objects.decode_holder(objects.encode(**{"ttlSeconds": 60, "released": True, field: value}), "/store")


@pytest.mark.parametrize("version", [2, "1", True, 1.0, None])
def test_an_object_of_another_version_is_refused(version):
    with pytest.raises(DamagedError, match="version"):
        objects.decode_holder(json.dumps({"version": version, "ttlSeconds": 60, "released": True}), "/store")
