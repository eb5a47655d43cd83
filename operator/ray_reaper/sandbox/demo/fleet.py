"""The demo's clusters and policy, and what must become of each cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ray_reaper.api.status import Outcome, Reason
from ray_reaper.sandbox.demo import dashboard
from ray_reaper.sandbox.registry import Run
from ray_reaper.sandbox.vertex import Goes, OnDelete, Pool, Refuses, VertexServer

PROJECT = "acme-ml"
DATASET = "scale_forecasting"
REGIONS = ("us-central1", "us-east4")
POLICY_NAME = "forecasting"
POLICY = f"""\
apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata:
  name: {POLICY_NAME}
spec:
  project: {PROJECT}
  regions: [{", ".join(REGIONS)}]
  registry:
    dataset: {DATASET}
  idleTTL: 1h
  interval: 1s    # 5m by default
  holds:
    - name: sf-ray-debug-*
      reason: kept for a post-mortem
"""

_HEAD = Pool("n1-standard-4")
_CPUS = (_HEAD, Pool("n1-standard-8", 2))
_GPUS = (_HEAD, Pool("n1-standard-8", 4, "NVIDIA_TESLA_T4", 1))


@dataclass(frozen=True)
class Cluster:
    """Times are minutes before the demo starts."""

    story: str
    full_name: str
    reason: Reason | None
    """The rule that must decide it. None: the policy must not select it."""
    outcome: Outcome | None = None
    """How its delete must end. None: no delete may be sent."""
    created: int = 180
    status: str | None = None
    """Its run's status in the registry. None: it has no row."""
    work_ended: int | None = None
    """None: a job is still running on Ray, if Ray is up."""
    owner: str | None = DATASET
    region: str = REGIONS[0]
    state: str = "RUNNING"
    pools: tuple[Pool, ...] = _CPUS
    on_delete: OnDelete = Goes(after=1)  # noqa: RUF009 (frozen)

    @property
    def name(self) -> str:
        return self.full_name[:63]


FLEET = (
    Cluster(
        "its run has finished, and the launcher's own delete never came",
        "sf-ray-demand-3f2a9c81d0b4",
        Reason.RUN_FINISHED,
        Outcome.REAPED,
        status="COMPLETED",
        work_ended=40,
        pools=_GPUS,
    ),
    Cluster(
        "its launcher was killed, so the registry says RUNNING for ever",
        "sf-ray-promo-b71e04c9a2d6",
        Reason.IDLE,
        Outcome.REAPED,
        created=600,
        status="RUNNING",
        work_ended=480,
        pools=_GPUS,
    ),
    Cluster(
        "failed to start, and its launcher never wrote a row to the registry",
        "sf-ray-returns-5d80e6f3c17a",
        Reason.NO_HEADER,
        Outcome.REAPED,
        region=REGIONS[1],
        state="ERROR",
    ),
    Cluster(
        "its run has failed, and Vertex AI will refuse to delete it",
        "sf-ray-churn-e94b27a0f5c8",
        Reason.RUN_FINISHED,
        Outcome.STILL_BILLING,
        status="FAILED",
        work_ended=90,
        on_delete=Refuses(),
    ),
    Cluster(
        "is training right now", "sf-ray-pricing-8c41d7b2e960", Reason.BUSY, status="RUNNING", pools=_GPUS
    ),
    Cluster(
        "is between two jobs, and its name holds only the start of its run id",
        "sf-ray-weekly-replenishment-by-store-and-by-category-v2-6a3d91c4b8e0",
        Reason.RUN_LIVE,
        status="RUNNING",
        work_ended=5,
        region=REGIONS[1],
    ),
    Cluster(
        "is starting, and has no row in the registry yet",
        "sf-ray-stock-20f6c8d35b9e",
        Reason.TOO_YOUNG,
        created=4,
        state="PROVISIONING",
    ),
    Cluster(
        "its run has failed, and someone wants to look at it",
        "sf-ray-debug-47a9e1b06d32",
        Reason.PROTECTED,
        status="FAILED",
        work_ended=120,
    ),
    Cluster(
        "belongs to another team's registry",
        "sf-ray-fraud-c35f8a92e7d1",
        Reason.OTHER_REGISTRY,
        owner="risk_models",
    ),
    Cluster("is a standing cluster, tied to no run", "sf-shared", Reason.NOT_RUN_DERIVED, created=20_000),
    Cluster("is a notebook's, with no labels", "ray-cluster-notebook", None, owner=None, pools=(_HEAD,)),
)


@contextmanager
def launched(vertex: VertexServer) -> Iterator[list[Run]]:
    """Create the fleet as its launchers would have left it, serve its dashboards, and yield its runs."""
    runs = []
    now = datetime.now(UTC)
    with ExitStack() as dashboards:
        for cluster in FLEET:
            created = now - timedelta(minutes=cluster.created)
            ended = None if cluster.work_ended is None else now - timedelta(minutes=cluster.work_ended)
            ray = dashboard.RayState([dashboard.job(created, ended)])
            vertex.add(
                cluster.name,
                project=PROJECT,
                region=cluster.region,
                state=cluster.state,
                labels={"app": "scale-forecasting", "registry": cluster.owner} if cluster.owner else {},
                created=created,
                pools=cluster.pools,
                dashboard=dashboards.enter_context(dashboard.serving(ray)),
                on_delete=cluster.on_delete,
            )
            if cluster.status:
                runtime = (ended - created).total_seconds() if ended and cluster.status != "RUNNING" else None
                runs.append(Run(cluster.full_name.removeprefix("sf-ray-"), cluster.status, created, runtime))
        yield runs
