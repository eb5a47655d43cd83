import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from ray_reaper.sandbox.tools import tool

RUNBOOK = (Path(__file__).parents[2] / "docs/runbook.md").read_text("utf-8")
CASES = yaml.safe_load(Path(__file__).with_name("alert_cases.yaml").read_text())


@pytest.fixture(scope="module")
def rules(render):
    objects = render(prometheusRule={"enabled": True}, tenants={"team-a": ["acme-ml"]})
    return objects["PrometheusRule/ops/ray-reaper"]["spec"]


def promtool(folder, *args, **files):
    for name, content in files.items():
        (folder / name).write_text(yaml.safe_dump(content))
    result = subprocess.run([tool("promtool"), *args], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def firing_at(time, alerts):
    """A check of every alert at once, so that each case also shows that the others are silent."""
    query = 'count by (alertname, policy) (ALERTS{alertstate="firing"})'
    samples = [
        {
            "labels": f'{{alertname="RayReaper{name}", policy="{policy}"}}'.replace(', policy=""', ""),
            "value": 1,
        }
        for name, _, policy in (alert.partition(" ") for alert in alerts)
    ]
    return {"expr": query, "eval_time": time, "exp_samples": samples}


@pytest.mark.parametrize("name", CASES)
def test_alerts(rules, tmp_path, name):
    case = CASES[name]
    step = case.get("step", "1m")
    series = {'leader{namespace="ops"}': "1+0x900", **case["series"]}
    test = {
        "interval": step,
        "input_series": [{"series": f"ray_reaper_{key}", "values": each} for key, each in series.items()],
        "promql_expr_test": [firing_at(time, alerts) for time, alerts in case["firing"].items()],
    }

    tests = {"rule_files": ["rules"], "evaluation_interval": step, "tests": [test]}
    promtool(tmp_path, "test", "rules", "tests", rules=rules, tests=tests)


def test_alert_names_the_policy_and_the_next_command_and_carries_routing_labels(render, tmp_path):
    values = {"enabled": True, "alertLabels": {"team": "ml", "severity": "page"}}
    values["runbookUrl"] = "https://git.example/runbook.md"
    rules = render(prometheusRule=values)["PrometheusRule/ops/ray-reaper"]["spec"]
    series = {"series": 'ray_reaper_still_billing{namespace="ops", policy="p", pod="a"}', "values": "2+0x40"}
    (rule,) = (each for each in rules["groups"][0]["rules"] if each["alert"] == "RayReaperStillBilling")
    filled = {"labels.namespace": "ops", "labels.policy": "p", "value": "2"}
    description = re.sub(r"{{ \$(\S+) .*?}}", lambda m: filled[m[1]], rule["annotations"]["description"])
    assert "ops/p" in description and "kubectl describe rayreappolicy -n ops p" in description
    alert = {
        "exp_labels": {"namespace": "ops", "policy": "p", "team": "ml", "severity": "page"},
        "exp_annotations": {
            "runbook_url": "https://git.example/runbook.md#rayreaperstillbilling",
            "summary": rule["annotations"]["summary"],
            "description": description,
        },
    }
    check = {"eval_time": "35m", "alertname": "RayReaperStillBilling", "exp_alerts": [alert]}

    test = {"interval": "1m", "input_series": [series], "alert_rule_test": [check]}
    promtool(
        tmp_path, "test", "rules", "tests", rules=rules, tests={"rule_files": ["rules"], "tests": [test]}
    )


def test_every_alert_links_to_its_own_section_of_the_runbook_and_every_section_has_an_alert(rules):
    alerts = rules["groups"][0]["rules"]
    sections = re.findall(r"^## (RayReaper\w+)\n\n\w", RUNBOOK, re.MULTILINE)

    assert [alert["alert"] for alert in alerts] == sections
    links = [alert["annotations"]["runbook_url"] for alert in alerts]
    assert links == [f"docs/runbook.md#{section.lower()}" for section in sections]


def test_every_alert_fires_in_some_case(rules):
    fired = {each.split()[0] for case in CASES.values() for at in case["firing"].values() for each in at}

    assert {f"RayReaper{name}" for name in fired} == {rule["alert"] for rule in rules["groups"][0]["rules"]}


def test_every_query_of_the_dashboard_is_promql(render, tmp_path):
    config_map = render(grafanaDashboard={"enabled": True})["ConfigMap/ops/ray-reaper-dashboard"]
    panels = json.loads(config_map["data"]["ray-reaper.json"])["panels"]

    queries = [target["expr"].replace("$__range", "1d") for panel in panels for target in panel["targets"]]
    assert queries
    records = [{"record": f"query_{index}", "expr": query} for index, query in enumerate(queries)]
    promtool(tmp_path, "check", "rules", "rules", rules={"groups": [{"name": "panels", "rules": records}]})


def test_scrape_finds_the_service_and_keeps_the_namespace_of_each_policy(render):
    objects = render(serviceMonitor={"enabled": True})
    monitor, service = objects["ServiceMonitor/ops/ray-reaper"]["spec"], objects["Service/ops/ray-reaper"]

    (endpoint,) = monitor["endpoints"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    assert endpoint["honorLabels"] is True
