"""The frozen metric and projector: hashes of their code, and their answers to fixed questions.

The answers decide. Code may change, as in an upgrade that is only faster, but no number may.
"""

import ast
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ctkit
from ctkit.errors import CtkitError
from ctkit.evaluate import metric
from ctkit.files.atomic import temporary_folder
from ctkit.files.cases import ImageBatch, ScanBatch
from ctkit.files.hashes import measurement_hash
from ctkit.files.history import Step
from ctkit.files.writers import write_images, write_scans
from ctkit.geometry import Geometry, even_angles
from ctkit.lab.job.score import scored
from ctkit.lab.repeats import without_prose
from ctkit.lab.workspace.records import HEADROOM, Goal
from ctkit.projector import Projector

_CODE = {
    "metric": ["evaluate/metric.py"],
    "projector": ["projector/joseph.py", "projector/filters.py", "projector/cpu/*.py"],
}
_TOLERANCE = 2e-5  # float32 sums differ between processors


@cache
def code_hashes(goal: Goal | None = None) -> dict[str, str]:
    """Only headroom has a probe. If another goal's code changes, the best is scored again."""
    package, hashes, code = Path(ctkit.__file__).parent, {}, dict(_CODE)
    if goal and goal.name != HEADROOM:
        code["metric"] = ["evaluate/*.py", "evaluate/scoring/*.py"]
    for part, patterns in code.items():
        paths = sorted(path for pattern in patterns for path in _sources(package, pattern))
        text = "\n".join(ast.unparse(without_prose(path.read_bytes())) for path in paths)
        hashes[part] = hashlib.sha256(text.encode()).hexdigest()
    return hashes


def _sources(package: Path, pattern: str) -> list[Path]:
    """A file that has moved would otherwise hash as no code, and its changes go unseen."""
    if not (paths := list(package.glob(pattern))):
        raise CtkitError(
            f"{package / pattern} is missing, so the code that a workspace freezes cannot be "
            "hashed. Install ctkit again, with its source files."
        )
    return paths


def probes(geometries: Sequence[Geometry]) -> dict[str, list[float]]:
    answers = [value for geometry in geometries for value in _projector_probe(geometry)]
    return {"metric": _metric_probe(), "projector": answers}


def changed_parts(frozen: Mapping[str, list[float]], geometries: Sequence[Geometry]) -> list[str]:
    return [
        part
        for part, answers in probes(geometries).items()
        if len(answers) != len(frozen[part])
        or not np.allclose(answers, frozen[part], _TOLERANCE, _TOLERANCE)
    ]


def _ripples(shape: tuple[int, ...]) -> NDArray:
    """Values in [-1, 1] with all frequencies, by a formula: random generators may change."""
    return np.sin(np.arange(np.prod(shape), dtype=np.float64) ** 2 * 0.618034).reshape(shape)


def _projector_probe(geometry: Geometry) -> list[float]:
    A = Projector(geometry, threads=1)
    image, sinogram = (
        _ripples(s).astype("f4") for s in (geometry.image_shape, geometry.sinogram_shape)
    )
    answers = []
    for result in (A(image), A.T(sinogram), A.fbp(sinogram)):
        values = result.astype(np.float64).ravel()
        size = float(np.sqrt(np.mean(values**2))) or 1.0
        answers += [float(np.log(size)), float(np.mean(values * _ripples(values.shape))) / size]
    return answers


def _metric_probe() -> list[float]:
    """Three made-up cases of two patients, through all of `score`."""
    geometry = Geometry(
        beam="parallel", angles=even_angles(9, 180), bins=24, bin_mm=1, image_size=24, pixel_mm=1
    )
    x, y = np.meshgrid(*[np.arange(24) - 11.5] * 2)
    truth = np.stack([(np.hypot(x, y) < radius) * 0.02 for radius in (5, 7, 9)]) + 0.002
    truth += 0.002 * _ripples(truth.shape)
    image = 1.3 * truth - 0.002 + 0.003 * _ripples(truth.shape)[::-1]
    sinogram = Projector(geometry, threads=1)(truth.astype("f4"))
    labels: dict = {"case_id": ["a", "b", "c"], "group_id": ["p", "p", "q"]}
    hashes = {"measurement_hash": np.array([measurement_hash(s, geometry) for s in sinogram])}
    with temporary_folder() as folder:
        scans, images = Path(folder, "scans.h5"), Path(folder, "images.h5")
        with write_scans(scans, Step("lab"), geometry=geometry) as out:
            out.append(ScanBatch(sinogram=sinogram, truth=truth, **labels))
        with write_images(images, Step("lab"), pixel_mm=1) as result:
            result.append(ImageBatch(image=image, per_case=hashes, **labels))
        metrics, _ = scored(images, scans)
    return [metric.METRIC_VERSION, metrics["hr_raw"], metrics["ssim"], *metrics["groups"].values()]
