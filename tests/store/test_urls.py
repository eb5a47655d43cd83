import os

import pytest

from ray_reaper.api.section import PolicyError
from ray_reaper.store.urls import store_url
from ray_reaper.sweep.endpoints import Endpoints


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("gs://acme", "gs://acme"),
        (" gs://acme/team/a/\n", "gs://acme/team/a"),
        ("/var/lib/store/", "/var/lib/store"),
        ("store", os.path.abspath("store")),
        ("~/store", os.path.expanduser("~/store")),
    ],
)
def test_a_url_is_normalised(given, url):
    assert store_url(given) == url


@pytest.mark.parametrize(
    "given",
    [
        *("", " ", "gs://", "gs:/acme", "gs:acme", "gs//acme", "GS://acme", "gcs://acme", "s3://acme"),
        *("https://storage.googleapis.com/acme", "gs://Acme", "gs://acme//a", "gs://acme/../a"),
        *("gs://acme/{a,b}", "gs://$BUCKET", "gs://acme/" + "a" * 400, "a\0b"),
    ],
)
def test_a_mistyped_url_is_not_taken_for_a_directory(given):
    with pytest.raises(ValueError, match="is not a store: write gs://BUCKET"):
        store_url(given)


def test_the_environment_gives_the_default_and_is_named_when_wrong(monkeypatch):
    assert store_url() is None
    monkeypatch.setenv("RAY_REAPER_STORE", "gs://acme")
    assert (store_url(), store_url("/given")) == ("gs://acme", "/given")
    monkeypatch.setenv("RAY_REAPER_STORE", "gs:/acme")
    with pytest.raises(ValueError, match=r"^RAY_REAPER_STORE: "):
        store_url()


@pytest.mark.parametrize("storage_emulator", ["", "127.0.0.1:1"])
@pytest.mark.parametrize("vertex_emulator", ["", "127.0.0.1:2"])
def test_a_bucket_is_emulated_exactly_when_vertex_is(monkeypatch, storage_emulator, vertex_emulator):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage_emulator)
    Endpoints(vertex_emulator, store="/a/directory").check_store()
    endpoints = Endpoints(vertex_emulator, store="gs://acme")
    if bool(storage_emulator) == bool(vertex_emulator):
        endpoints.check_store()
    else:
        given = "STORAGE" if storage_emulator else "VERTEX"
        with pytest.raises(PolicyError, match=f"{given}_EMULATOR_HOST is set and"):
            endpoints.check_store()
