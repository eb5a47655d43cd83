"""The demo's second project, which its policy finds through a folder. It keeps no registry."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

from ray_reaper.sandbox.demo import dashboard, fleet
from ray_reaper.sandbox.demo.dashboard import RayState
from ray_reaper.sandbox.vertex import Goes, Pool, VertexServer

ORGANIZATION = "88123"
FOLDER = "412398765"
PROJECT = "acme-research"
REGION = "europe-west4"
POLICY_NAME = "research"
POLICY = f"""\
apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata:
  name: {POLICY_NAME}
spec:
  scope:
    folders: ["{FOLDER}"]
  regions: [all]
  selector: {{matchAll: true}}
  leases: true
  idleTTL: 4h
  connectedIdleTTL: 2d
  interval: 1s
"""

FORGOTTEN = "ray-cluster-hackathon"
RESTING = "ray-cluster-tuning"
LEASED = "ray-cluster-nightly"
OPEN_NOTEBOOK = "ray-cluster-prototype"
WORKING_NOTEBOOK = "ray-cluster-finetune"
STORIES = {
    FORGOTTEN: "has been idle for nine days",
    RESTING: "has been idle for five hours, but its owner will be back",
    LEASED: "is between two jobs, and its launcher holds a lease",
    OPEN_NOTEBOOK: "has a notebook connected, whose last cell ended three days ago",
    WORKING_NOTEBOOK: "has a notebook connected for just as long, with a cell still running",
}

_POOLS = (Pool("n1-standard-4"), Pool("n1-standard-8", 2, "NVIDIA_TESLA_V100", 1))


class Research:
    """The project's clusters, and what their owners do to them."""

    def __init__(self, vertex: VertexServer, dashboards: ExitStack) -> None:
        self._vertex, self._dashboards = vertex, dashboards
        self._rays: dict[str, RayState] = {}

    def add(self, name: str, idle_for: timedelta, labels: Mapping[str, str]) -> None:
        ended = datetime.now(UTC) - idle_for
        created = ended - timedelta(hours=2)
        self._create(name, created, labels, RayState([dashboard.job(created, ended)]))

    def add_notebook(self, name: str, last_cell_ended: datetime | None) -> None:
        """None: the cell is still running."""
        created = datetime.now(UTC) - timedelta(days=4)
        ray = RayState([dashboard.session(created)], tasks=[dashboard.task(last_cell_ended)])
        self._create(name, created, {}, ray)

    def start_job(self, name: str) -> None:
        self._rays[name].jobs.append(dashboard.job(datetime.now(UTC), None))

    def _create(self, name: str, created: datetime, labels: Mapping[str, str], ray: RayState) -> None:
        self._rays[name] = ray
        self._vertex.add(
            name,
            project=PROJECT,
            region=REGION,
            labels=labels,
            created=created,
            pools=_POOLS,
            dashboard=self._dashboards.enter_context(dashboard.serving(ray)),
            on_delete=Goes(after=1),
        )


@contextmanager
def launched(vertex: VertexServer) -> Iterator[Research]:
    """Put both projects into one organization, and create the clusters that have no lease."""
    organization = f"organizations/{ORGANIZATION}"
    vertex.hierarchy.add_project(fleet.PROJECT, organization)
    vertex.hierarchy.add_project(PROJECT, vertex.hierarchy.add_folder(FOLDER, organization))
    with ExitStack() as dashboards:
        research = Research(vertex, dashboards)
        research.add(FORGOTTEN, timedelta(days=9), {})
        research.add(RESTING, timedelta(hours=5), {})
        research.add_notebook(OPEN_NOTEBOOK, datetime.now(UTC) - timedelta(days=3))
        research.add_notebook(WORKING_NOTEBOOK, None)
        yield research
