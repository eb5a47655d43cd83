import shlex

import pytest

BUCKET = "acme-ray-reaper"


def test_it_makes_a_store_once_and_prints_the_grants_each_time(cli, storage):
    first = cli("init-store", f"gs://{BUCKET}/team/")
    made = storage.objects(BUCKET)
    second = cli("init-store", f"gs://{BUCKET}/team")

    assert (first.exit_code, second.exit_code, list(made)) == (0, 0, ["team/store.json"])
    assert storage.objects(BUCKET) == made
    (said, grants), (said_again, grants_again) = (each.stdout.split("\n", 1) for each in (first, second))
    assert "gcloud" in grants and grants_again == grants and said_again != said


def printed(cli, url):
    lines = cli("init-store", url).stdout.replace("\\\n", "").splitlines()
    return [shlex.split(line)[2:] for line in lines if line.startswith("  gcloud storage ")]


def test_owners_may_write_only_leases_and_keeps_and_the_reaper_only_its_own(cli, storage):
    grants = [words[3:] for words in printed(cli, f"gs://{BUCKET}/team") if words[1] != "create"]
    writes = {member: condition for member, role, condition in grants if not role.endswith("objectViewer")}
    root = f"projects/_/buckets/{BUCKET}/objects/team"
    assert {member: condition.split('"')[1::2] for member, condition in writes.items()} == {
        "--member=group:OWNERS": [f"{root}/leases/", f"{root}/keeps/"],
        "--member=serviceAccount:REAPER": [f"{root}/history/", f"{root}/state/"],
    }


@pytest.mark.parametrize(
    ("prefix", "kind", "place"), [("", "buckets", ""), ("/a/b", "managed-folders", "/a/b/")]
)
def test_both_may_read_the_whole_store_and_nothing_beside_it(cli, storage, prefix, kind, place):
    commands, where = printed(cli, f"gs://{BUCKET}{prefix}"), f"gs://{BUCKET}{place}"
    assert [words[:5] for words in commands if "--condition=None" in words] == [
        [kind, "add-iam-policy-binding", where, f"--member={member}", "--role=roles/storage.objectViewer"]
        for member in ("group:OWNERS", "serviceAccount:REAPER")
    ]
    assert (commands[0] == ["managed-folders", "create", where]) == bool(prefix)


def test_a_directory_is_made_and_named_in_full(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert f"RAY_REAPER_STORE={tmp_path}/a/b\n" in cli("init-store", "a/b").stdout
    assert (tmp_path / "a/b/store.json").read_text() == '{"version": 1}\n'


@pytest.mark.parametrize(
    ("url", "code", "message"),
    [
        ("gs:/acme", 2, "is not a store"),
        ("gs://acme-typo", 1, "does not exist"),
        ("file", 1, "cannot be made"),
    ],
)
def test_a_place_that_cannot_be_a_store_is_refused(cli, storage, tmp_path, monkeypatch, url, code, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    result = cli("init-store", url)
    assert (result.exit_code, message in result.stderr, result.stdout) == (code, True, "")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
