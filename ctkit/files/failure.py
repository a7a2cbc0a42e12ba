"""The kind `failure`: it stands in for the output of a study's job, and says why there is none."""

from ctkit.errors import CtkitError
from ctkit.files.container import File, create_file
from ctkit.files.history import Step
from ctkit.files.streams import Location


def write_failure(output: Location, reason: str) -> None:
    with create_file(output, "failure", Step("study job")) as h5:
        h5.attrs["reason"] = reason


def failure_reason(path: Location) -> str | None:
    """None for any file that is not a failure's record."""
    try:
        with File(path) as file:
            return str(file.attribute("reason")) if file.kind == "failure" else None
    except CtkitError:
        return None
