"""Training files whose arcs start at different angles, turned so that a network learns only one."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from ctkit.files.atomic import temporary_folder
from ctkit.files.cases import ScanBatch, Scans
from ctkit.files.history import UnrecordedStep
from ctkit.files.writers import write_scans
from ctkit.geometry import Geometry
from ctkit.projector import Projector
from ctkit.solving.learned import LearnedSolver
from ctkit.solving.model import turn_for
from ctkit.solving.turning import ArcTurn


@contextlib.contextmanager
def turned_onto(
    leading: Geometry, solver: LearnedSolver, files: Sequence[Scans], like: Projector
) -> Iterator[list[Scans]]:
    """Each file itself or, if it must be turned, a temporary copy."""
    with contextlib.ExitStack() as stack:
        turned = []
        for file in files:
            if (turn := turn_for(solver, [leading], file.geometry)) == ArcTurn():
                turned.append(file)
                continue
            path = stack.enter_context(temporary_folder()) / "turned.h5"
            _write_turned(file, turn, like.for_geometry(file.geometry), solver.needs_truth, path)
            turned.append(stack.enter_context(Scans(path)))
            turned[-1].name = file.name
        yield turned


def _write_turned(file: Scans, turn: ArcTurn, A: Projector, with_truth: bool, path: Path) -> None:
    step, geometry = UnrecordedStep("turn"), turn.of_geometry(file.geometry)
    corners = turn.corners(file.geometry)
    with write_scans(path, step, geometry=geometry, window=file.window) as out:
        for cases in file.index_batches():
            sinograms, truth = file.sinograms(cases), None
            if with_truth:
                truth = file.truths(cases)
                sinograms -= A(truth * corners)  # which the turned grid does not hold
                truth = turn.of_images(truth)
            ids = [file.stored_ids[case] for case in cases]
            sinograms = turn.of_sinograms(sinograms)
            out.append(ScanBatch(case_id=ids, group_id=ids, sinogram=sinograms, truth=truth))
