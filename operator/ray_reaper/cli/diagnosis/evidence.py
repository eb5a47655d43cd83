"""Whether a policy selects what it was meant to, and whether its sources of evidence answer."""

from collections import Counter
from collections.abc import Collection, Iterator

from ray_reaper.api.status import Reason
from ray_reaper.api.values.text import counted, some_of
from ray_reaper.cli.diagnosis.check import Check
from ray_reaper.cli.output.problems import names_of
from ray_reaper.core.cluster import RayCluster, why_unselected
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.plan import Plan
from ray_reaper.store.documents import Document
from ray_reaper.sweep.services import Cloud

_MOST_CAUSES = 5


def check_selector(plan: Plan) -> Check:
    selected, unmanaged = len(plan.decisions), plan.unmanaged
    if selected or not unmanaged:
        return Check(
            "selector", "ok", f"selects {selected} of {counted(selected + len(unmanaged), 'Ray cluster')}"
        )
    labels = Counter(
        f"{key}={value}" for cluster in unmanaged for key, value in sorted(cluster.labels.items())
    )
    carried = some_of([f"{label} ({count})" for label, count in labels.most_common()], 8) or "no labels"
    why = f"{unmanaged[0].name}, for one, because {why_unselected(unmanaged[0], plan.spec)}"
    return Check(
        "selector",
        "warn",
        f"selects none of {counted(len(unmanaged), 'Ray cluster')} ({why}); they carry {carried}",
        "in a --policy, put some of them under selector.matchLabels, or set selector.matchAll: true",
    )


def check_holds(plan: Plan) -> Iterator[Check]:
    if names := names_of(plan.unmatched_holds):
        fix = "correct the name, or remove the hold if its cluster is gone"
        yield Check("holds", "warn", f"no cluster is covered by {', '.join(names)}", fix)
    elif plan.spec.holds:
        yield Check(
            "holds", "ok", f"{counted(len(plan.spec.holds), 'hold')}, and none is known to cover nothing"
        )


def check_registry(plan: Plan) -> Iterator[Check]:
    spec, rows = plan.spec, plan.facts.registry
    if spec.registry is None or rows is None:
        return
    table = f"{spec.registry_project}.{spec.registry.dataset}.{spec.registry.table}"
    fix = "check that registry.dataset (or --dataset) is the one that the launchers write to"
    owners = {d.ruling.case.owner for d in plan.decisions if d.reason is Reason.OTHER_REGISTRY}
    if isinstance(rows, Failure):
        yield Check("registry", "fail", rows.cause, f"{rows.fix or fix}; or use a --policy with no registry")
    elif rows.table_is_empty:
        yield Check("registry", "warn", f"{table} has no rows, so it speaks for no cluster", fix)
    elif owners and all(decision.reason is Reason.OTHER_REGISTRY for decision in plan.decisions):
        yield Check("registry", "warn", f"every selected cluster belongs to {some_of(sorted(owners))}", fix)
    elif plan.breaker_tripped:
        yield Check(
            "registry", "warn", f"more clusters than limits.maxNoHeader have no header in {table}", fix
        )
    else:
        yield Check("registry", "ok", f"{table} can be read, and has the columns needed")


def check_store(plan: Plan, url: str | None, documents: Collection[Document]) -> Iterator[Check]:
    if isinstance(store := plan.facts.store, Failure):
        yield Check.failed("store", store)
        return
    if pause := plan.facts.store_pause:
        how = f"remove {url}/pause" if store and store.paused else "end the operator's emergency stop"
        yield Check("store", "warn", pause, f"to go on deleting, {how}")
    elif store:
        counts = f"{counted(len(store.leases), 'lease')} and {counted(len(store.keeps), 'keep')}"
        yield Check("store", "ok", f"{url} can be read; the selected clusters have {counts}")
    if documents:
        names = some_of(sorted({document.origin.policy for document in documents}))
        held = sum(_is_held_by_a_document(decision.cluster, plan.facts) for decision in plan.decisions)
        holds = f"their holds cover {counted(held, 'selected cluster')}"
        yield Check("policies", "ok", f"the store has the state of {names}; {holds}")
    if unknown := [decision for decision in plan.decisions if decision.reason is Reason.LEASE_UNKNOWN]:
        names, first = some_of([decision.cluster.name for decision in unknown]), unknown[0]
        message = f"{names} cannot be judged; {first.cluster.name}: {first.message}"
        yield Check("leases", "fail", message, "pass --store, with the store that the launchers write to")


def _is_held_by_a_document(cluster: RayCluster, facts: Facts) -> bool:
    return any(held.may_bind(cluster, facts.places) for held in facts.peers.holds.naming(cluster, facts.now))


async def check_dashboards(cloud: Cloud, plan: Plan) -> list[Check]:
    ours = (decision.cluster for decision in plan.decisions if decision.reason is not Reason.OTHER_REGISTRY)
    running = [cluster for cluster in ours if cluster.may_run_ray]
    answers = await cloud.ask_rays(running)
    silent: dict[Failure, list[str]] = {}
    for cluster in running:
        if isinstance(answer := answers[cluster.identity], Failure):
            silent.setdefault(answer, []).append(cluster.name)

    def check(failure: Failure, names: list[str]) -> Check:
        message = f"{len(names)} of {len(running)} gave no usable answer; {some_of(names)}: {failure.cause}"
        fix = failure.fix or "look at the cluster in the Google Cloud console, or rely on maxAge"
        if any(decision.ruling.case.lifetime.idle for decision in plan.decisions):
            return Check("dashboards", "fail", message, fix)
        return Check("dashboards", "warn", f"{message} (so Ray cannot stop a delete of them)", fix)

    commonest = sorted(silent.items(), key=lambda item: -len(item[1]))[:_MOST_CAUSES]
    answered = f"{len(running)} of {len(running)} answered" if running else "no running cluster to ask"
    return [check(*each) for each in commonest] or [Check("dashboards", "ok", answered)]
