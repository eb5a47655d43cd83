"""The truth: which clusters exist, who is using them, and what the registry holds. It knows no rule."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.simulation.clock import later, now, on_the_wall, stamp
from tests.simulation.world.objects import Objects
from tests.simulation.world.projects import FIRST_PARENTS, NUMBERS, Site, Standing, id_of
from tests.simulation.world.spells import Spells

REGIONS = ("us-central1", "us-east4", "europe-west4")
DATASET = "scale_forecasting"
OURS = {"app": "scale-forecasting", "registry": DATASET}
IDLE_LABEL, MAX_AGE_LABEL = "ray-reaper-idle-ttl", "ray-reaper-max-age"
TERMINAL = ("COMPLETED", "FAILED", "PARTIAL", "CANCELLED")
# Someone clears away what will not go. Hours more of the same retries would show nothing new.
BY_HAND_AFTER = 1200


@dataclass(eq=False)
class Work:
    """A use of a cluster. A Serve application leaves no record of its end, and the others' can be deleted."""

    kind: str
    began: float
    ends: float
    erased: float = -math.inf  # when its record was
    is_misdated: bool = False  # by a wrong clock, its record has it end a year later

    @property
    def has_record(self):
        return self.erased == math.inf


class Look(NamedTuple):
    """A process has listed a cluster, or asked its Ray."""

    at: float
    by: object
    answer: str  # "listed", or Ray's: "busy", "connected", "idle", "unclear", "silent" or "refused"


@dataclass(eq=False)
class Claim:
    """A launcher's need of a cluster, or its owner's keep."""

    since: float
    until: float = math.inf


@dataclass(eq=False)
class Cluster:
    site: Site
    region: str
    name: str
    created: float
    labels: dict
    state: str = "PROVISIONING"
    started: float | None = None
    steady_since: float = -math.inf  # when it last ceased to be UPDATING or REBOOTING
    nodes: int = 1
    is_ray: bool = True
    stranger: bool = False  # no policy has any business with it
    on_delete: str | float = 60.0  # seconds in STOPPING, "refuses", "ignores", "sticks", "loses a race"
    dashboard: str = "answers"  # "hangs", "refuses" or "is unclear"
    times_tasks: bool = True  # an older Ray counts its tasks, and does not say when they ended
    notebooks: list[Work] = field(default_factory=list)  # the opening and closing of each are in `work`
    claims: list[Claim] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    changes: list[Work] = field(default_factory=list)  # each reboot, and each growth of its pool
    looks: list[Look] = field(default_factory=list)
    lease: object = None
    keeps: list[Claim] = field(default_factory=list)  # each replaces the last
    signed_off: bool = False  # the launcher that last used it has written its final header
    gone_at: float = math.inf

    def __repr__(self):
        return f"{self.name} in {self.region} of {self.project} (created at {self.created:.1f}s)"

    @property
    def project(self):
        return self.site.id

    @property
    def gone(self):
        return self.gone_at < math.inf

    @property
    def key(self):
        return self.project, self.region, self.name

    @property
    def is_up(self):
        return self.state in ("RUNNING", "UPDATING") and not self.gone

    @property
    def claim(self):
        return next((claim for claim in self.claims if claim.until > now()), None)

    @property
    def notebook(self):
        return next((each for each in self.notebooks if each.ends > now()), None)

    @property
    def running_work(self):
        return [work for work in self.work if work.ends > now()]


@dataclass(eq=False)
class Record:
    """A row of the registry. Its times are by its launcher's clock."""

    run_id: str
    status: str | None
    created: float
    ended: float | None = None
    job_id: str | None = None
    landed: float = math.inf  # these two by the true clock: when it was first written, and when last
    written: float = math.inf


def name_of(run_id):
    return re.sub("[^a-z0-9]", "-", f"sf-ray-{run_id}".lower())[:63].rstrip("-")


class World:
    def __init__(self, has_store):
        self.sites = {project: Site(project, [Standing(parent)]) for project, parent in FIRST_PARENTS.items()}
        self.has_store = has_store  # that the reaper is told of
        self.objects = Objects()
        self.desks = []  # the operator's, and that of each cron line
        self.spells = Spells()
        self.store_paused_since = math.inf
        self.clusters = {}  # by project, region and name
        self.history = {}  # every cluster that there has been, as a status names it
        self.records = defaultdict(dict)  # by project, then by the name that the run's cluster has
        self.stirred = {}  # by project and name: when a launcher last did anything, or inf while one lives
        self.other_pages = {}  # by project and region, how many pages of a listing other resources fill

    @property
    def store_is_paused(self):
        return self.store_paused_since < math.inf

    def create(self, project, region, name, labels=OURS, **traits):
        assert self.is_free(project, region, name)
        cluster = Cluster(self.sites[project], region, name, now(), labels, **traits)
        self.clusters[cluster.key] = self.history[*cluster.key, stamp(on_the_wall(now()))] = cluster
        return cluster

    def is_free(self, project, region, name):
        # A status gives times to the second, so a name is not used twice in one.
        used_just_now = (project, region, name, stamp(on_the_wall(now()))) in self.history
        return (project, region, name) not in self.clusters and not used_just_now

    def cluster_of(self, entry):
        return self.history[id_of(entry["project"]), entry["region"], entry["name"], entry["createTime"]]

    def boot(self, cluster, state="RUNNING"):
        if cluster.state == "PROVISIONING":
            cluster.state, cluster.started = state, now() if state == "RUNNING" else None

    def start_work(self, cluster, kind, seconds, is_misdated=False):
        if cluster.is_up:
            erased = math.inf if kind in ("job", "task", "actor", "session") else -math.inf
            cluster.work.append(Work(kind, now(), now() + seconds, erased, is_misdated))

    def open_notebook(self, cluster, seconds):
        if cluster.is_up and not cluster.notebook:
            cluster.notebooks.append(Work("notebook", now(), now() + seconds))
            self.start_work(cluster, "session", 0)
            later(seconds, self.start_work, cluster, "session", 0)

    def run_a_cell(self, cluster, seconds):
        if cluster.notebook:
            self.start_work(cluster, "task", min(seconds, cluster.notebook.ends - now()))

    def forget_finished_jobs(self, clusters=None):
        for cluster in clusters or self.clusters.values():
            for work in cluster.work:
                if work.ends <= now() and (
                    cluster.times_tasks or work.kind != "task" or not cluster.notebook
                ):
                    work.erased = min(work.erased, now())

    def resize(self, cluster, seconds, more_nodes=0):
        """Its Ray works on meanwhile. With no more nodes, it is an autoscaler's doing."""
        if cluster.state == "RUNNING":
            self._pass_through(cluster, "UPDATING", seconds)
            cluster.nodes += more_nodes
            if more_nodes:
                cluster.changes.append(Work("growth", now(), now()))

    def reboot(self, cluster, seconds):
        """Nobody reboots a cluster that has work. Ray starts afresh, with no records."""
        if cluster.state == "RUNNING" and not (cluster.running_work or cluster.claim or cluster.notebook):
            self._pass_through(cluster, "REBOOTING", seconds)
            self.forget_finished_jobs([cluster])
            cluster.changes.append(Work("reboot", now(), now() + seconds))

    def _pass_through(self, cluster, state, seconds):
        def end():
            if cluster.state == state:
                cluster.state = "RUNNING"

        cluster.state, cluster.steady_since = state, now() + seconds
        later(seconds, end)

    def keep(self, cluster, seconds):
        if self.has_store:
            cluster.keeps.append(Claim(now(), now() + seconds))
            created = f"{on_the_wall(cluster.created):%Y%m%dT%H%M%S.%fZ}"
            key = f"keeps/{NUMBERS[cluster.project]}/{cluster.region}/{cluster.name}/{created}.json"
            until = on_the_wall(now() + seconds).isoformat()
            self.objects.put_json(key, until=until, by="its owner", reason="in use")

    def ask_to_keep(self, cluster, seconds):
        """Note what its owner wants. Writing that down is left to the product."""
        cluster.keeps.append(Claim(now(), max(now() + seconds, *(k.until for k in cluster.keeps[-1:]), 0)))

    def set_store_pause(self, paused):
        self.store_paused_since = now() if paused else math.inf
        if paused:
            self.objects.put("pause", b"stop")
        else:
            del self.objects["pause"]

    def delete(self, cluster):
        """Return whether Vertex AI takes the delete, which need not mean that the cluster goes."""
        if cluster.on_delete in ("refuses", "ignores", "sticks"):
            later(BY_HAND_AFTER, self.remove, cluster)
        if cluster.gone or cluster.state in ("PROVISIONING", "STOPPING") or cluster.on_delete == "refuses":
            return False
        if cluster.on_delete != "ignores":
            cluster.state = "STOPPING"
            if cluster.on_delete != "sticks":
                later(30 if cluster.on_delete == "loses a race" else cluster.on_delete, self.remove, cluster)
        return True

    def remove(self, cluster):
        if not cluster.gone:
            cluster.gone_at = now()
            del self.clusters[cluster.key]

    def write(self, project, record):
        record.landed, record.written = min(record.landed, now()), now()
        records = self.records[project].setdefault(name_of(record.run_id), [])
        if record not in records:
            records.append(record)

    def records_of(self, cluster):
        return self.records[cluster.project].get(cluster.name, ())

    def latest_records(self, project, name):
        latest = {}
        for record in sorted(self.records[project].get(name, ()), key=lambda record: record.created):
            latest[record.run_id, record.job_id] = record
        return list(latest.values())
