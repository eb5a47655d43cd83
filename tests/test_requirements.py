"""The lock files agree with pyproject.toml. If they do not, run `make lock`."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def ranges(requirements):
    return {canonicalize_name(wanted.name): wanted.specifier for wanted in map(Requirement, requirements)}


def pins(name):
    lines = (ROOT / "requirements" / f"{name}.txt").read_text().splitlines()
    found = ranges(line for line in lines if not line.startswith("#"))
    return {package: Version(pin.version) for package, (pin,) in found.items()}


def outside(allowed, pinned):
    return {name: pinned[name] for name in allowed.keys() & pinned if pinned[name] not in allowed[name]}


DEPENDENCIES = ranges(PROJECT["dependencies"])
OPERATOR = ranges(PROJECT["optional-dependencies"]["operator"])


@pytest.mark.parametrize("lock", ["runtime", "demo"])
def test_image_and_demo_get_the_versions_that_are_tested(lock):
    assert pins(lock).items() <= pins("dev").items()
    assert DEPENDENCIES.keys() <= pins(lock).keys()
    assert outside(DEPENDENCIES, pins(lock)) == outside(OPERATOR, pins(lock)) == {}


def test_image_and_demo_install_nothing_that_only_the_tests_use():
    assert not {"mypy", "pytest", "ray", "ruff"} & (pins("runtime").keys() | pins("demo").keys())
    assert not {"bqemulator", "duckdb", "py-rattler"} & pins("runtime").keys()


def test_every_dependency_has_a_floor_that_is_the_version_in_the_lowest_lock():
    floors = {
        name: Version(bound.version)
        for name, bounds in DEPENDENCIES.items()
        for bound in bounds
        if bound.operator == ">="
    }

    assert floors == {name: pins("lowest").get(name) for name, bounds in DEPENDENCIES.items() if bounds}


@pytest.mark.parametrize("launcher", ["airflow", "kfp", "scale-forecasting", "vertex-ray"])
def test_no_pin_of_a_launcher_is_outside_our_ranges(launcher):
    theirs = pins(f"launchers/{launcher}")

    assert "google-cloud-aiplatform" in theirs
    assert outside(DEPENDENCIES, theirs) == {}
