import json
import ssl
import urllib.error
import urllib.request

import pytest
import yaml

from ray_reaper.api.crd import build_crds
from tests.support.scene import raw_spec
from tests.support.wait import wait_for


@pytest.fixture(scope="session")
def submit(control_plane):
    """Return the spec as the real API server would store it, or None if it refuses."""
    # Under a group of its own, so that the tests which install the real CRD find the cluster as they left it.
    crd = json.dumps(build_crds()[0]).replace("rayreaper.dev", "schema.test").replace('"rrp"', '"rrptest"')
    control_plane.kubectl("apply", "-f", "-", stdin=crd)
    config = yaml.safe_load(control_plane.kubeconfig.read_text())
    context = ssl.create_default_context(cafile=config["clusters"][0]["cluster"]["certificate-authority"])
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    url = f"{control_plane.server}/apis/schema.test/v1alpha1/namespaces/default/rayreappolicies?dryRun=All"
    headers = {
        "Authorization": f"Bearer {config['users'][0]['user']['token']}",
        "Content-Type": "application/json",
    }

    def post(spec):
        body = {"apiVersion": "schema.test/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": "a"}}
        request = urllib.request.Request(url, json.dumps(body | {"spec": spec}).encode(), headers)
        try:
            with opener.open(request, timeout=30) as response:
                return json.load(response)["spec"]
        except urllib.error.HTTPError as error:
            assert error.code in (400, 404, 422), error.read()
            return None

    wait_for(lambda: post(raw_spec()), "the CRD to be served")
    yield post
    control_plane.kubectl("delete", "-f", "-", stdin=crd)
