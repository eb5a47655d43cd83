"""Which actors are Ray's own. They outlive the work that started them, so they are no sign of use."""

# Left behind by Ray Data, Train and LLM, and by job submission. Workflows and collective groups are
# missing on purpose: a workflow can run on without its driver.
_NAMESPACES = frozenset(
    {
        "ActorLocationTracker",
        "AutoscalingCoordinator",
        "AutoscalingRequester",
        "DataUsageCollectionActor",
        "SUPERVISOR_ACTOR_RAY_NAMESPACE",
        "_dataset_stats_actor",
        "_dataset_stats_summary_actor",
        "_train_state_actor",
        "llm_batch_telemetry",
        "llm_serve_telemetry",
        "ray_data_shuffle_disk",
    }
)
_SERVE_CLASSES = frozenset({"ServeController", "ProxyActor", "HTTPProxyActor", "HAProxyManager"})
_INTERNAL = "_ray_internal"
# The prefixes of those actors' names.
_NAMES = (
    _INTERNAL,
    "ActorLocationTracker",
    "AutoscalingCoordinator",
    "AutoscalingRequester",
    "DataUsageCollectionActor",
    "SERVE_CONTROLLER_ACTOR",
    "SERVE_PROXY_ACTOR",
    "datasets_stats_",
    "llm_batch_telemetry",
    "llm_serve_telemetry",
    "mem_tracing_actor",
    "train_state_actor",
    "train_v2_state_actor",
)


def is_rays_own(namespace: str, class_name: str, name: str) -> bool:
    # Users' actors inherit these two namespaces: `serve.run` connects in the first, and an
    # application that was deployed through the dashboard runs in the second.
    if namespace == "serve":
        return class_name in _SERVE_CLASSES
    if namespace.startswith(_INTERNAL):
        return class_name == "JobSupervisor" or name.startswith(_INTERNAL)
    # Ray Data's memory tracer lives in the namespace of whichever driver turned it on.
    return namespace in _NAMESPACES or (class_name, name) == ("_MemActor", "mem_tracing_actor")


def has_rays_own_name(name: str) -> bool:
    """For the list of dead actors, which has no namespaces."""
    return name.startswith(_NAMES)
