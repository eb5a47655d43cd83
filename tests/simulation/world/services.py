"""Stand-ins for the product's clients. They read the true world, with the faults that weather.py injects."""

from ray_reaper.cloud.errors import ApiDisabledError, CloudError, DeniedError, NotFoundError, UnansweredError
from ray_reaper.core.cluster import Pool, RayCluster
from ray_reaper.core.evidence.activity import Busy, Connected, Idle, Silent, Unclear
from ray_reaper.core.evidence.runs import RegistryRows, Row
from ray_reaper.core.scope.projects import Folder, Project
from tests.simulation.clock import now, on_the_wall, stamp
from tests.simulation.process import PROCESS
from tests.simulation.world.projects import LABELS, NUMBERS, PARENTS, id_of
from tests.simulation.world.truth import Cluster, Look

_PAGE = 25
_YEAR = 365 * 86400


class _Service:
    def __init__(self, world, weather):
        self._world, self._weather = world, weather

    def _named(self, cluster):
        return self._world.clusters.get((id_of(cluster.project_number), cluster.region, cluster.name))


class Vertex(_Service):
    """The referee hears of each call as it leaves."""

    def __init__(self, world, weather, referee):
        super().__init__(world, weather)
        self._referee = referee

    async def list_page(self, project, region, token, timeout, project_number=None):
        location, site = (id_of(project), region), self._world.sites[id_of(project)]
        listed = []

        def page():
            # Pages of other resources come first. Each holds a single resource, to be quick.
            if (filled := token.count("+")) < self._world.other_pages.get(location, 0):
                other = Cluster(site, region, f"other-{filled}", 0, {}, "RUNNING", is_ray=False)
                return [_described(other, project)], f"{token}+"
            after = token.lstrip("+")
            keys = sorted(key for key in self._world.clusters if key[:2] == location and key[2] > after)
            listed.extend((self._world.clusters[key], now()) for key in keys[:_PAGE])
            found = [_described(self._world.clusters[key], project) for key in keys[:_PAGE]]
            return found, "+" * filled + keys[_PAGE - 1][2] if len(keys) > _PAGE else ""

        if project_number:
            PROCESS.get().told.setdefault(project, now())
        found, next_token = await self._call("list", project, region, page, timeout)
        for cluster, at in listed:
            cluster.looks.append(Look(at, PROCESS.get(), "listed"))
        if found and not project.isdigit():
            PROCESS.get().told.setdefault(project, now())
        return found, next_token

    async def get(self, cluster, timeout):
        def find():
            found = self._named(cluster)
            return _described(found, cluster.project) if found else NotFoundError("404")

        return await self._call("get", cluster.project_number, cluster.region, find, timeout)

    async def delete(self, cluster, timeout):
        # By name alone, as on Vertex AI: it hits whatever has the name when it arrives.
        def delete():
            if (found := self._named(cluster)) is None:
                return NotFoundError("404")
            if found.on_delete == "loses a race":
                self._world.delete(found)  # its launcher's
                return UnansweredError("UNAVAILABLE")
            if not self._world.delete(found):
                return CloudError("FAILED_PRECONDITION")
            return on_accepted()

        on_accepted = self._referee.on_delete(meant(self._world, cluster), self._named(cluster))
        await self._call("delete", cluster.project_number, cluster.region, delete, timeout)

    def _call(self, method, project, region, act, timeout):
        def if_allowed():
            access = self._world.sites[id_of(project)].standing.access
            return (
                act()
                if access == "open"
                else (DeniedError if access == "denied" else ApiDisabledError)("403")
            )

        self._referee.on_call("delete" if method == "delete" else "other", project, region)
        return self._weather.call(method, if_allowed, timeout, region)


class Registry(_Service):
    async def read(self, spec, run_ids, timeout):
        def query():
            records = self._world.records[id_of(spec.registry_project)]
            rows = [_row(r) for run_id in sorted(run_ids) for r in records.get(f"sf-ray-{run_id}", ())]
            headers, jobs = [r for r in rows if r.job_id is None], [r for r in rows if r.job_id]
            return RegistryRows(frozenset(run_ids), headers, jobs, table_is_empty=not records)

        return await self._weather.call("registry", query, timeout)


class Dashboards(_Service):
    async def ask(self, cluster, timeout):
        def activity():
            nonlocal seen_at
            seen_at = now()
            return _activity(self._named(cluster))

        asked, answer, seen_at = self._named(cluster), Silent("no answer"), None
        fault = (
            "hangs"
            if asked and asked.dashboard == "hangs"
            else self._weather.fault_for("ray", cluster.region)
        )
        try:
            answer = await self._weather.carry(fault, activity, timeout - 1)
        except CloudError as error:
            answer = Silent(str(error), lasting=isinstance(error, DeniedError))
        finally:
            process, kind = PROCESS.get(), type(answer).__name__
            process.heard[asked, kind] = now()
            if asked and kind == "Silent":
                asked.looks.append(Look(now(), process, "refused" if answer.lasting else "silent"))
            elif asked:
                asked.looks.append(Look(seen_at, process, kind.lower()))
        return answer


class ResourceManager(_Service):
    """Each page has one project or folder on it."""

    async def list_projects(self, parent, token, timeout):
        def page():
            found = [_project(site) for site in self._world.sites.values() if site.standing.parent == parent]
            later = sorted((each for each in found if each.id > token), key=lambda each: each.id)
            return later[:1], later[0].id if later[1:] else ""

        return await self._weather.call("projects", page, timeout)

    async def list_folders(self, parent, token, timeout):
        later = sorted(folder for folder in PARENTS if PARENTS[folder] == parent and folder > token)
        return await self._weather.call(
            "projects", lambda: (list(map(Folder, later[:1])), later[0] if later[1:] else ""), timeout
        )

    async def get_project(self, id_or_number, timeout):
        site = self._world.sites[id_of(id_or_number)]
        return await self._weather.call("projects", lambda: _project(site), timeout)

    async def get_parent(self, folder, timeout):
        return await self._weather.call("projects", lambda: PARENTS[folder], timeout)


def meant(world, described):
    """Return the cluster that the product has in mind, which may have gone or been replaced since."""
    project = id_of(described.project_number)
    return world.history[project, described.region, described.name, stamp(described.create_time)]


def _activity(cluster):
    if cluster is None or not cluster.is_up:
        return Silent("the dashboard answered 502")
    if cluster.dashboard == "refuses":
        return Silent("the dashboard answered 403", lasting=True)
    if cluster.dashboard == "is unclear":
        return Unclear("its list of jobs was cut")
    if work := cluster.running_work:
        return Busy(tuple(f"{each.kind} is running" for each in work))
    recorded = [each for each in cluster.work if each.has_record]
    tasks = [each for each in recorded if each.kind == "task"]
    recorded = [each for each in recorded if cluster.times_tasks or each not in tasks]
    last_end = max((each.ends for each in recorded if not each.is_misdated), default=None)
    future_end = max((each.ends + _YEAR for each in recorded if each.is_misdated), default=None)
    if notebook := cluster.notebook:
        count = sum(each.began >= notebook.began for each in tasks)
        return Connected(
            ("a notebook is connected",),
            last_use=on_the_wall(max(last_end or 0, notebook.began)),
            future_end=on_the_wall(future_end),
            task_count=count,
            last_task_end_known=cluster.times_tasks or not count,
        )
    return Idle(on_the_wall(last_end), on_the_wall(future_end))


def _described(cluster, asked_as):
    return RayCluster(
        cluster.name,
        cluster.region,
        f"projects/{NUMBERS[cluster.project]}/locations/{cluster.region}/persistentResources/{cluster.name}",
        cluster.state,
        cluster.labels,
        on_the_wall(cluster.created),
        on_the_wall(cluster.started),
        (Pool("n1-standard-4", cluster.nodes),),
        is_ray=cluster.is_ray,
        project=asked_as,
    )


def _row(record):
    return Row(
        record.run_id, record.status, on_the_wall(record.created), on_the_wall(record.ended), record.job_id
    )


def _project(site):
    return Project(
        site.id, NUMBERS[site.id], (site.standing.parent,), LABELS if site.standing.labelled else {}
    )
