"""An upgrade: today's operator and commands open what a release stored, and answer as that release did.

The recordings are made by running the release (see record.py beside them): mend the product, not them.
"""

import json
from pathlib import Path

import pytest

from tests.release import command_scenes, operator_scenes
from tests.release.answers import assert_same, within
from tests.support.operator_cluster import Namespace, install_crd


def recorded(path):
    return json.loads((Path(__file__).parent / path).read_text())


OPERATOR, COMMANDS = recorded("0.2.0/operator.json"), recorded("0.2.0/commands.json")


@pytest.mark.looptime
@pytest.mark.parametrize("scene", operator_scenes.SCENES)
async def test_operator_carries_on_as_the_release_did(scene):
    stage = operator_scenes.OperatorStage(OPERATOR[scene]["stored"])
    assert_same(OPERATOR[scene]["answers"], await stage.play(operator_scenes.SCENES[scene]))


@pytest.fixture(scope="module")
def bigquery_with_registry(bigquery):
    command_scenes.add_registry(bigquery)
    return bigquery


@pytest.mark.parametrize("scene", command_scenes.SCENES)
def test_commands_carry_on_as_the_release_did(bigquery_with_registry, scene):
    stage = command_scenes.CommandStage(bigquery_with_registry, COMMANDS[scene]["stored"])
    assert_same(COMMANDS[scene]["answers"], stage.play(command_scenes.SCENES[scene]))


def test_api_server_keeps_the_released_objects_whole_under_todays_crd(control_plane):
    """The server prunes what the CRD does not name, and a migration could then no longer read it."""
    scenes = [each["policies"] for each in recorded("0.1.0/policies.json").values()]
    scenes += [each["stored"] for each in OPERATOR.values()]
    install_crd(control_plane)
    with Namespace(control_plane) as namespace:
        for number, policy in enumerate(policy for scene in scenes for policy in scene.values()):
            name = f"policy-{number}"
            # The server drops a null, and dropped it under the release's CRD too.
            spec = {key: value for key, value in policy["spec"].items() if value is not None}
            namespace.create(name, spec)
            namespace.damage_status(name, policy["status"])
            written = {"spec": spec, "status": policy["status"]}
            assert within(written, namespace.get(name)) == written
