"""Policies, clusters and registry rows for pure tests, at one fixed moment."""

from datetime import UTC, datetime, timedelta

from ray_reaper.api.hold import Hold
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.durations import parse_duration
from ray_reaper.core.cluster import Location, Pool, RayCluster, run_id_of
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.evidence.facts import Coverage, Facts
from ray_reaper.core.evidence.runs import RegistryRows, Row
from ray_reaper.core.holds import NO_HOLDS, BindingHold, Holds, Origin
from ray_reaper.core.plan import make_plan
from ray_reaper.core.scope.reach import Reach

NOW = datetime(2026, 12, 25, 9, tzinfo=UTC)  # a Friday
RUN = "demand-3f2a9c81d0b4"
LABELS = {"app": "scale-forecasting", "registry": "scale_forecasting"}
NO_REGISTRY = {"registry": None, "selector": {"matchAll": True}}


def ago(duration):
    """A moment before NOW, from "30m" or, for the future, "-30m". None and datetimes pass through."""
    if not isinstance(duration, str):
        return duration
    return NOW + parse_duration(duration[1:]) if duration[0] == "-" else NOW - parse_duration(duration)


def raw_spec(**fields):
    """A spec as it is written. A field given as None is left out."""
    spec = {"project": "acme-ml", "regions": ["us-central1"], "registry": {"dataset": "scale_forecasting"}}
    return {name: value for name, value in (spec | fields).items() if value is not None}


def policy(**fields):
    return PolicySpec.parse(raw_spec(**fields))


def cluster(run=RUN, *, name=None, age="2h", region="us-central1", state="RUNNING", labels=LABELS, **more):
    name = name or f"sf-ray-{run}"[:63].rstrip("-")
    resource_name = f"projects/{more.pop('number', 1234)}/locations/{region}/persistentResources/{name}"
    more.setdefault("project", "acme-ml")
    more.setdefault("pools", (Pool("n1-standard-4", 1),))
    return RayCluster(name, region, resource_name, state, labels, ago(age), **more)


def header(status, run=RUN, *, began="119m", ended=None):
    return Row(run, status, ago(began), ago(ended))


def job(status, run=RUN, *, began="100m", ended=None, job_id="fit"):
    return Row(run, status, ago(began), ago(ended), job_id)


def finished(run=RUN, ended="1h"):
    """A header that proves the default cluster's run to have ended."""
    return header("COMPLETED", run, ended=ended)


def reach(*names):
    return Reach(frozenset(names))


def held(name="*", project="acme-ml", policy="team/other", **more):
    """The holds of one other policy."""
    return Holds([BindingHold(Origin(policy), Hold.parse({"name": name, **more}), reach(project))])


def answer(run_ids, rows, **more):
    headers = [row for row in rows if row.job_id is None]
    return RegistryRows(frozenset(run_ids), headers, [row for row in rows if row.job_id is not None], **more)


def plan_of(
    clusters, rows=(), *, spec=None, ray=None, after=timedelta(0), holds=NO_HOLDS, context=None, **facts
):
    """The plan for these clusters. `ray` is what every dashboard says."""
    spec = spec or policy()
    if spec.registry:
        facts.setdefault("registry", answer({run_id_of(each, spec) for each in clusters} - {None}, rows))
    facts["unread"] = {
        Location(spec.project or "acme-ml", place): why
        for place, why in facts.pop("unread_regions", {}).items()
    }
    everywhere = {Location(spec.project or "acme-ml", region) for region in spec.regions}
    facts.setdefault("coverage", Coverage(listed=frozenset(everywhere - facts["unread"].keys())))
    activity = {each.identity: ray for each in clusters if ray}
    known = Facts(NOW + after, clusters, activity=activity, **facts)
    return make_plan(spec, known, built_in_prices(), holds, context)


def decide(subject=None, rows=(), *, beside=(), **more):
    """The decision on one cluster."""
    subject = subject or cluster()
    decisions = plan_of([subject, *beside], rows, **more).decisions
    return next(decision for decision in decisions if decision.cluster is subject)
