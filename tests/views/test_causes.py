from ray_reaper.core.cluster import Location
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.views.causes import locations_by_cause, shared_failures


def denied(project, region, number):
    cause = f"denied on projects/{number}/locations/{region} of {project}"
    return Location(project, region), Failure(cause, "grant it")


def test_failures_that_differ_only_in_their_location_are_one_cause():
    failures = [
        denied("ml-dev", "us-east4", 111111111111),
        (Location("ml-lab", "us-east4"), Failure("answered 503")),
        denied("ml-dev", "us-west1", 111111111111),
        denied("ml-lab", "us-west1", 222222222222),
    ]
    places, first = "ml-dev (us-east4, us-west1), ml-lab (us-west1)", failures[0][1]
    assert locations_by_cause(failures) == f"{places}: {first}. ml-lab (us-east4): answered 503"
    assert list(map(str, shared_failures(failures))) == [
        f"3 locations in ml-dev, ml-lab fail alike. The first is ml-dev/us-east4: {first.cause}",
        "ml-lab/us-east4: answered 503",
    ]


def test_status_codes_and_names_that_end_in_a_date_tell_causes_apart():
    causes = ["answered 403", "answered 503", "run-20261228 was spared", "run-20261229 was spared"]
    assert len(shared_failures((Location("ml-dev", "us-east4"), Failure(cause)) for cause in causes)) == 4


def test_thousands_of_long_causes_are_a_short_message_that_counts_the_rest():
    text = locations_by_cause(
        (Location(f"ml-{n}", "us-east4"), Failure(f"error {n % 100} " + "x" * 2000)) for n in range(4000)
    )
    assert len(text) < 8000 and "And 92 more causes" in text
