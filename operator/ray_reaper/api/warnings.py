"""What is allowed in a policy, but is probably a mistake."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from ray_reaper.api.override import Match, Override
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.regions import VERTEX_REGIONS


def warnings_about(spec: PolicySpec) -> list[str]:
    # An unknown region is not refused, since it may be newer than our list.
    warnings = [
        f'{path}: "{region}" is not a known region of Vertex AI, so {effect}: {_fix(region)}'
        for path, region, effect in _regions_in(spec)
        if region not in VERTEX_REGIONS
    ]
    if spec.scope and spec.scope.match_labels and not (spec.scope.folders or spec.scope.organization):
        warnings.append("spec.scope.matchLabels: has no effect on named projects: add folders, or remove it")
    warnings += _connected_ttls_too_short(spec)
    overrides = spec.overrides or ()
    for index, later in enumerate(overrides):
        if hider := next((each for each in overrides[:index] if _covers(each.match, later.match)), None):
            warnings.append(
                f"spec.overrides[{index}]: {later.name} never applies, since {hider.name} comes first and "
                f"matches all that it does: move it above {hider.name}"
            )
    return warnings


def _connected_ttls_too_short(spec: PolicySpec) -> Iterator[str]:
    """The longer of the two idle TTLs applies to an open notebook, which is easy to miss in an override."""
    overrides = {f"spec.overrides[{index}]": each for index, each in enumerate(spec.overrides or ())}
    sections: dict[str, PolicySpec | Override] = {"spec": spec, **overrides}
    for path, section in sections.items():
        connected, idle = section.connected_idle_ttl, section.idle_ttl or spec.idle_ttl
        if connected and idle and connected < idle:
            yield (
                f"{path}.connectedIdleTTL: is shorter than idleTTL {format_duration(idle)}, which applies "
                f"instead: set idleTTL to {format_duration(connected)} or less beside it"
            )


def _covers(wide: Match, narrow: Match) -> bool:
    cost = -1 if narrow.min_hourly_cost is None else narrow.min_hourly_cost
    return (
        (wide.labels or {}).items() <= (narrow.labels or {}).items()
        and (wide.min_hourly_cost is None or wide.min_hourly_cost <= cost)
        and _globs_cover(wide.accelerators, narrow.accelerators)
        and _globs_cover(wide.projects, narrow.projects)
    )


def _globs_cover(wide: Sequence[str] | None, narrow: Sequence[str] | None) -> bool:
    if wide is None or narrow is None:
        return wide is None
    # A ? or [...] could match the other glob's * as a character, but would not cover all that it matches.
    return all(
        any(each == glob or (fnmatchcase(each, glob) and not {"?", "["} & set(glob)) for glob in wide)
        for each in narrow
    )


def _regions_in(spec: PolicySpec) -> Iterator[tuple[str, str, str]]:
    for region in spec.regions:
        yield "spec.regions", region, "listing it may fail"
    for index, hold in enumerate(spec.holds):
        if hold.written_region:
            yield f"spec.holds[{index}].region", hold.written_region, "the hold applies in every region"
    for region in spec.quota or ():
        yield "spec.quota", region, "its quota may never be used"


def _fix(region: str) -> str:
    near = get_close_matches(region, VERTEX_REGIONS, n=1, cutoff=0.8)
    return f"did you mean {near[0]}?" if near else "check its spelling"
