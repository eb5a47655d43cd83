"""The flags that say where a command looks, and under which policy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

import click

from ray_reaper.api.registry import Registry
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values import fields, places
from ray_reaper.cli.options import parsed_by
from ray_reaper.cli.store_option import store_option

_Command = Callable[..., None]
_Names = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Where:
    """The projects and regions that the flags name. A flag that was not given is empty."""

    projects: _Names = ()
    folders: _Names = ()
    organization: str | None = None
    regions: _Names = ()  # as a policy has them, so perhaps "all"

    @property
    def names_projects(self) -> bool:
        return bool(self.projects or self.folders or self.organization)

    @property
    def is_scope(self) -> bool:
        return bool(len(self.projects) > 1 or self.folders or self.organization)

    @property
    def narrowing_hint(self) -> str:
        """Words to follow "pass --project", which beside --folder or --organization widens the search."""
        return ", in place of --folder or --organization" if self.folders or self.organization else ""


@dataclass(frozen=True, slots=True)
class Flags:
    where: Where
    policies: _Names = ()  # the files
    policy_name: str | None = None
    dataset: str | None = None
    store: str | None = None
    lifetime: Mapping[str, str] = field(default_factory=dict)  # the TTL flags given, by policy field


def _split(parse: Callable[[str], str], values: Sequence[str]) -> _Names:
    # An empty value is refused, not skipped: it is usually a shell variable that was never set.
    parts = (part for value in values for part in value.rstrip().rstrip(", ").split(","))
    return tuple(dict.fromkeys(map(parse, parts)))


def every_project(values: Sequence[str]) -> _Names:
    return _split(places.parse_project, values)


def projects_of_one_flag(values: Sequence[str]) -> _Names:
    """A second --project may be meant to replace the first or to add to it, so neither is assumed."""
    projects = every_project(values)
    if len(set(values)) > 1:
        raise ValueError(f"it is repeated: give it once, as in --project {','.join(projects)} for them all")
    return projects


def _organization(values: Sequence[str]) -> str | None:
    numbers = _split(places.parse_organization, values)
    if len(numbers) > 1:
        raise ValueError("it takes one organization: run the command once for each")
    return numbers[0] if numbers else None


def _dataset(value: str) -> str:
    try:
        return Registry.parse({"dataset": value}, path="").dataset
    except PolicyError as error:
        raise ValueError(str(error).removeprefix(".dataset: ")) from None


def _repeatable(flag: str, name: str, metavar: str, parse: Callable[[Any], object], text: str) -> Any:
    return click.option(flag, name, metavar=metavar, multiple=True, callback=parsed_by(parse), help=text)


def where_options(
    read_projects: Callable[[Sequence[str]], _Names], default_region: str = "$SF_REGION or us-central1"
) -> Callable[[_Command], _Command]:
    """Add the options that name projects and regions, and pass them on as one `where` argument."""
    options = (
        _repeatable(
            "--project",
            "projects",
            "ID",
            read_projects,
            "A Google Cloud project, or several with commas. Default: $SF_PROJECT_ID.",
        ),
        _repeatable(
            "--folder",
            "folders",
            "NUMBER",
            lambda values: _split(places.parse_folder, values),
            "Every project beneath a folder. Repeat it, or use commas.",
        ),
        _repeatable("--organization", "organization", "NUMBER", _organization, "Every project in it."),
        _repeatable(
            "--region",
            "regions",
            "REGION",
            lambda values: _split(places.parse_region, values),
            f"Repeat it, or use commas. Default: {default_region}.",
        ),
        click.option("--all-regions", is_flag=True, help="Look in every region that Vertex AI serves."),
    )

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def with_where(
            projects: _Names,
            folders: _Names,
            organization: str | None,
            regions: _Names,
            all_regions: bool,
            **others: object,
        ) -> None:
            if all_regions and regions:
                raise click.UsageError("--all-regions and --region exclude each other: leave one out")
            regions = (places.ALL_REGIONS,) if all_regions else regions
            command(where=Where(projects, folders, organization, regions), **others)

        return _with_options(with_where, options)

    return decorate


_POLICY_OPTIONS = (
    click.option(
        "--policy",
        "policies",
        metavar="FILE",
        multiple=True,
        type=click.Path(allow_dash=True, readable=False),
        help="A RayReapPolicy manifest, or - for standard input. Flags override it. "
        "Repeat it for more holds: the last file's policy judges. "
        "Default: scale-forecasting's labels, names and registry.",
    ),
    click.option("--name", "policy_name", metavar="NAME", help="Which policy, if the files hold several."),
    click.option(
        "--dataset",
        metavar="NAME",
        callback=parsed_by(_dataset),
        help="The registry's dataset. Default: $SF_REGISTRY_DATASET_ID, $SF_DATASET_ID or scale_forecasting.",
    ),
)


def policy_options(command: _Command) -> _Command:
    """Add the options that name a policy, and pass them on with `where` as one `flags` argument."""

    @wraps(command)
    def with_flags(
        where: Where, policies: _Names, policy_name: str | None, dataset: str | None, **others: object
    ) -> None:
        command(flags=Flags(where, policies, policy_name, dataset), **others)

    return _with_options(with_flags, _POLICY_OPTIONS)


def _ttl_option(flag: str, text: str) -> Any:
    def checked(value: str) -> str:
        fields.parse_ttl(value)
        return value

    return click.option(flag, metavar="DURATION", callback=parsed_by(checked), help=text)


_LIFETIME_OPTIONS = (
    _ttl_option(
        "--idle-ttl",
        "Reap after this long with no work on Ray, such as 4h. With no --policy, this or "
        "--max-age judges every Ray cluster, and no registry is read.",
    ),
    _ttl_option(
        "--connected-idle-ttl",
        "Reap after this long with a notebook connected that runs nothing. It needs an idle TTL.",
    ),
    _ttl_option("--max-age", "Reap at this age, even if the cluster is busy."),
)


def target_options(command: _Command) -> _Command:
    """Add all the options of a command that judges clusters, as one `flags` argument."""

    @wraps(command)
    def with_the_rest(
        flags: Flags,
        store: str | None,
        idle_ttl: str | None,
        connected_idle_ttl: str | None,
        max_age: str | None,
        **others: object,
    ) -> None:
        ttls = {"idleTTL": idle_ttl, "connectedIdleTTL": connected_idle_ttl, "maxAge": max_age}
        lifetime = {name: value for name, value in ttls.items() if value}
        command(flags=replace(flags, store=store, lifetime=lifetime), **others)

    judging = _with_options(store_option(with_the_rest), _LIFETIME_OPTIONS)
    return where_options(projects_of_one_flag)(policy_options(judging))


def _with_options(command: _Command, options: Sequence[Callable[[_Command], _Command]]) -> _Command:
    for option in reversed(options):
        option(command)
    return command
