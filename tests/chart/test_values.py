import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from ray_reaper._version import __version__
from ray_reaper.api.crd import build_crds
from ray_reaper.sandbox.chart import chart_path
from ray_reaper.sandbox.tools import tool

CRDS = [f"CustomResourceDefinition/{plural}.rayreaper.dev" for plural in ("rayreappolicies", "rayreapstates")]
EVERYTHING = Path(__file__).with_name("everything.yaml")
ACCOUNT = "ray-reaper@acme-ml.iam.gserviceaccount.com"


def pod(objects):
    return objects["Deployment/ops/ray-reaper"]["spec"]["template"]


def container(objects):
    return pod(objects)["spec"]["containers"][0]


@pytest.mark.parametrize("values", [[], ["--values", EVERYTHING]], ids=["defaults", "everything"])
def test_chart_passes_helm_lint(values):
    subprocess.run([tool("helm"), "lint", "--strict", chart_path(), *values], check=True)


def test_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((chart_path() / "Chart.yaml").read_text())

    assert chart["version"] == chart["appVersion"] == __version__


def test_defaults_watch_one_namespace_and_need_no_other_crd(render):
    objects = render()

    assert set(objects) == {
        *CRDS,
        "Deployment/ops/ray-reaper",
        "Role/ops/ray-reaper",
        "Role/ops/ray-reaper-policy-editor",
        "Role/ops/ray-reaper-policy-viewer",
        "RoleBinding/ops/ray-reaper",
        "Service/ops/ray-reaper",
        "ServiceAccount/ops/ray-reaper",
    }
    assert [arg for arg in container(objects)["args"] if "namespace" in arg] == ["--namespace=ops"]
    assert container(objects)["securityContext"]["readOnlyRootFilesystem"] is True


def test_crd_comes_through_the_template_unchanged(render):
    objects = render()

    assert [objects[crd]["spec"] for crd in CRDS] == [crd["spec"] for crd in build_crds()]


def test_crd_can_be_left_out_or_let_go(render):
    assert not render(crds={"enabled": False}).keys() & set(CRDS)
    assert not any("annotations" in render(crds={"keep": False})[crd]["metadata"] for crd in CRDS)


def test_own_namespace_comes_first_and_once_with_its_projects(render):
    tenants = {
        "analytics": ["acme-bi", 123456789012, "folders/1", "organizations/2"],
        "ops": ["example.com:acme-ml"],
    }

    args = container(render(tenants=tenants))["args"]

    assert [arg for arg in args if "namespace" in arg] == [
        "--namespace=ops=example.com:acme-ml",
        "--namespace=analytics=acme-bi,123456789012,folders/1,organizations/2",
    ]


def test_names_that_yaml_would_misread_stay_text(render):
    objects = render("2024", tenants={"no": ["acme-ml"]}, notifySecrets={"no": ["true"]}, http={"host": "::"})

    assert objects["RoleBinding/no/ray-reaper"]["subjects"][0]["namespace"] == "2024"
    assert objects["Role/no/ray-reaper"]["rules"][-1]["resourceNames"] == ["true"]
    spec = objects["Deployment/2024/ray-reaper"]["spec"]["template"]["spec"]
    assert "--http-host=::" in spec["containers"][0]["args"]


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        ({"repository": "registry.test:5000/reaper"}, f"registry.test:5000/reaper:{__version__}"),
        ({"tag": "dev"}, "ray-reaper:dev"),
        ({"tag": 20270115093000}, "ray-reaper:20270115093000"),
        ({"tag": 0}, "ray-reaper:0"),
        ({"tag": f"dev@sha256:{'b' * 64}"}, f"ray-reaper:dev@sha256:{'b' * 64}"),
        ({"tag": f"dev@sha256:{'b' * 64}", "digest": f"sha256:{'a' * 64}"}, f"ray-reaper@sha256:{'a' * 64}"),
        ({"tag": "dev", "digest": f"sha256:{'a' * 64}"}, f"ray-reaper@sha256:{'a' * 64}"),
    ],
)
def test_digest_wins_over_tag_and_tag_over_version(render, image, reference):
    assert container(render(image=image))["image"] == reference


def test_workload_identity_annotates_the_service_account(render):
    objects = render(google={"serviceAccount": ACCOUNT}, serviceAccount={"annotations": {"team": "ml"}})

    annotations = objects["ServiceAccount/ops/ray-reaper"]["metadata"]["annotations"]
    assert annotations == {"iam.gke.io/gcp-service-account": ACCOUNT, "team": "ml"}


def test_credentials_are_mounted_where_the_variable_points(render):
    objects = render(google={"credentialsSecret": {"name": "google", "key": "sa.json"}})

    (volume,) = (each for each in pod(objects)["spec"]["volumes"] if "secret" in each)
    (mount,) = (each for each in container(objects)["volumeMounts"] if each["name"] == volume["name"])
    (item,) = volume["secret"]["items"]
    assert (volume["secret"]["secretName"], item["key"]) == ("google", "sa.json")
    path = f"{mount['mountPath']}/{item['path']}"
    assert container(objects)["env"] == [{"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": path}]


def test_private_ca_is_mounted_where_the_variable_points(render):
    objects = render(privateCA={"configMap": "proxy", "key": "bundle.pem"})

    (volume,) = (each for each in pod(objects)["spec"]["volumes"] if "configMap" in each)
    (mount,) = (each for each in container(objects)["volumeMounts"] if each["name"] == volume["name"])
    (item,) = volume["configMap"]["items"]
    assert (volume["configMap"]["name"], item["key"]) == ("proxy", "bundle.pem")
    path = f"{mount['mountPath']}/{item['path']}"
    assert container(objects)["env"] == [{"name": "RAY_REAPER_CA_FILE", "value": path}]


@pytest.mark.parametrize("url", ["gs://acme-ray-reaper", "gs://reaper.acme.example/team_a/prod/"])
def test_store_reaches_the_operator(render, url):
    assert container(render(store=url))["env"] == [{"name": "RAY_REAPER_STORE", "value": url}]


def test_scalars_become_the_text_that_was_written_and_numbers_stay_numbers(render):
    values = yaml.safe_load(EVERYTHING.with_name("scalars.yaml").read_text())
    monitoring = {"enabled": True, "labels": {"shard": 1}}

    objects = render(
        **values, serviceMonitor=monitoring, prometheusRule=monitoring | {"alertLabels": {"tier": 2}}
    )

    annotations = {"account": "123456789012", "ratio": "0.5", "inject": "false", "zero": "0"}
    assert pod(objects)["metadata"]["annotations"] == annotations
    assert {"name": "RETRIES", "value": "3"} in container(objects)["env"]
    (toleration,) = pod(objects)["spec"]["tolerations"]
    assert (toleration["value"], toleration["tolerationSeconds"]) == ("true", 60)
    rule = objects["PrometheusRule/ops/ray-reaper"]
    assert {each["labels"]["tier"] for each in rule["spec"]["groups"][0]["rules"]} == {"2"}
    for each in (rule, objects["ServiceMonitor/ops/ray-reaper"]):
        assert each["metadata"]["labels"]["shard"] == "1"


def test_openshift_chooses_the_user_even_from_a_parent_chart(render, tmp_path):
    shutil.copytree(chart_path(), tmp_path / "charts" / "ray-reaper")
    dependencies = [{"name": "ray-reaper", "version": __version__}]
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": dependencies}
    (tmp_path / "Chart.yaml").write_text(yaml.dump(parent))
    (tmp_path / "values.yaml").write_text("ray-reaper: {openShift: true}")

    context = pod(render(chart=tmp_path))["spec"]["securityContext"]

    assert context == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


def test_values_reused_from_a_release_that_lacked_the_newer_ones_still_render(render):
    rules = {"enabled": True}
    older = {"store": None, "privateCA": None, "openShift": None}

    assert render(**older, prometheusRule=rules | {"runbookUrl": None}) == render(prometheusRule=rules)


def test_existing_service_account_is_bound_and_not_made(render):
    objects = render(serviceAccount={"create": False, "name": "ours"})

    assert not [key for key in objects if key.startswith("ServiceAccount")]
    assert objects["RoleBinding/ops/ray-reaper"]["subjects"][0]["name"] == "ours"
    assert pod(objects)["spec"]["serviceAccountName"] == "ours"


def test_second_replica_brings_a_disruption_budget(render):
    assert render(replicaCount=2)["PodDisruptionBudget/ops/ray-reaper"]["spec"]["maxUnavailable"] == 1


def test_pod_labels_cannot_break_the_selector(render):
    labels = pod(render(podLabels={"app.kubernetes.io/name": "other", "team": "ml"}))["metadata"]["labels"]

    assert (labels["app.kubernetes.io/name"], labels["team"]) == ("ray-reaper", "ml")


def test_network_policy_with_no_peers_admits_nobody(render):
    spec = render(networkPolicy={"enabled": True, "ingressFrom": []})["NetworkPolicy/ops/ray-reaper"]["spec"]

    assert "Ingress" in spec["policyTypes"]
    assert "ingress" not in spec


def test_network_policy_opens_every_port_of_gkes_metadata_server(render):
    rules = render(networkPolicy={"enabled": True})["NetworkPolicy/ops/ray-reaper"]["spec"]["egress"]

    ports = {r["to"][0]["ipBlock"]["cidr"]: [p["port"] for p in r["ports"]] for r in rules if "to" in r}

    assert ports == {"169.254.169.254/32": [80, 8080], "169.254.169.252/32": [987, 988]}


def test_any_list_or_map_can_be_cleared_with_null(render):
    defaults = yaml.safe_load((chart_path() / "values.yaml").read_text())
    cleared = {name: None for name, value in defaults.items() if value in ({}, [])}

    assert cleared and render(**cleared) == render()


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replicas": 2}, "'replicas' not allowed"),
        ({"google": {"serviceAcount": ACCOUNT}}, "'serviceAcount' not allowed"),
        ({"google": {"serviceAccount": "ray-reaper"}}, "/google/serviceAccount"),
        ({"image": {"repository": "registry.test/reaper:1.0"}}, "/image/repository"),
        ({"image": {"tag": 1.10}}, "/image/tag"),
        ({"image": {"tag": 10**20 + 1}}, "put it in quotes"),
        ({"image": {"tag": "dev@sha256:abc"}}, "/image/tag"),
        ({"podLabels": {"team": ["a"]}}, "/podLabels/team"),
        ({"store": "/var/lib/ray-reaper"}, "/store"),
        ({"store": "gs://"}, "/store"),
        ({"store": "gs://acme/../other"}, "/store"),
        ({"store": "acme-ray-reaper"}, "/store"),
        ({"store": "gs://one", "extraEnv": [{"name": "RAY_REAPER_STORE"}]}, "remove it from extraEnv"),
        ({"tenants": {"team-a": ["folders/research"]}}, "/tenants/team-a/0"),
        ({"tenants": {"team-a": []}}, "/tenants/team-a"),
        ({"tenants": {"team-a": None}}, "/tenants/team-a"),
        ({"tenants": {"team-a": "acme-ml"}}, "/tenants/team-a"),
        ({"tenants": {"team-a": ["*"]}}, "/tenants/team-a/0"),
        ({"tenants": {"team-a": ["acme-ml,acme-bi"]}}, "/tenants/team-a/0"),
        ({"tenants": {"Team A": ["acme-ml"]}}, "Team A"),
        ({"notifySecrets": {"ops": ["*"]}}, "/notifySecrets/ops/0"),
        ({"notifySecrets": {"team-a": ["slack"]}}, "add it to tenants"),
        ({"deleteSlots": 0}, "/deleteSlots"),
        ({"http": {"port": 0}}, "/http/port"),
        ({"google": {"serviceAccount": ACCOUNT, "credentialsSecret": {"name": "key"}}}, "set one"),
        ({"google": {"serviceAccount": ACCOUNT}, "serviceAccount": {"create": False}}, "annotate your own"),
    ],
)
def test_mistake_is_refused_by_name(render, values, complaint):
    with pytest.raises(ValueError, match=complaint):
        render(**values)


def test_schema_names_exactly_the_values_and_allows_no_others():
    schema = json.loads((chart_path() / "values.schema.json").read_text())
    values = yaml.safe_load((chart_path() / "values.yaml").read_text())

    def compare(schema, values):
        if "properties" in schema:
            assert set(schema["properties"]) == set(values)
            assert schema["additionalProperties"] is False
            for name, child in schema["properties"].items():
                compare(child, values[name])

    compare(schema, {**values, "global": {}, "enabled": True})
