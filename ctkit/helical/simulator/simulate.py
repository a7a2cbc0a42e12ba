"""`simulate-helical`: a made-up patient's folder, laid out like one of the Mayo Clinic's."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ctkit.caveats import Accept, checked
from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.files.atomic import whole_folder
from ctkit.files.streams import is_standard_stream
from ctkit.geometry import checked_count, checked_number
from ctkit.helical.simulator.ellipsoids import Ellipsoid, body, table, water_cylinder
from ctkit.helical.simulator.exam import Exam
from ctkit.helical.simulator.scanners import POSITIONS, SCANNERS, Scanner, onto_table
from ctkit.importers.flags import as_usage
from ctkit.limits import MOST_SIMULATED_FILES
from ctkit.seeds import random_for

log = logging.getLogger(__name__)

_MOST_PHOTONS = 1e15
_HEADER_BYTES = 8192


@checked
def simulate_helical(
    output: str | os.PathLike[str],
    *,
    phantom: str | Sequence[Ellipsoid] = "body",
    scanner: str | Scanner = "siemens",
    coarse: int = 1,
    length_mm: float = 20,
    pitch: float | None = None,
    position: str = "FFS",
    clockwise: bool = True,
    table_in: bool = False,
    i0: float = 1e5,
    noise: bool = True,
    low_dose: float | None = None,
    field_mm: float = 400,
    center_mm: tuple[float, float] = (0, 0),
    slice_mm: float = 5,
    step_mm: float = 3,
    patient: str | None = None,
    explicit_vr: bool = False,
    channels_first: bool = True,
    shuffle: bool = True,
    seed: int = 0,
    accept: Accept = (),
) -> None:
    """Write the folders 'Full dose projections' and 'Full dose images' into the new `output`.

    With the fraction `low_dose`, 'Low dose projections' is a second scan along the same path.
    """
    lengths = {"length": length_mm, "field": field_mm, "slice": slice_mm, "step": step_mm}
    with as_usage():
        for name, length in lengths.items():
            checked_number(f"--{name}-mm", length)
        for offset in center_mm:
            checked_number("--center-mm", offset, positive=False)
        checked_number("--i0", i0)
        coarse = checked_count("--coarse", coarse)
        pitch = None if pitch is None else checked_number("--pitch", pitch)
    if slice_mm > length_mm:
        raise UsageError(f"--length-mm {length_mm:g} holds no slice of {slice_mm:g} mm. Raise it.")
    if i0 > _MOST_PHOTONS:
        raise UsageError(f"--i0 can be at most {_MOST_PHOTONS:g}. For no noise, give --no-noise.")
    if low_dose is not None and not 0 < low_dose < 1:
        raise UsageError("--low-dose is a fraction between 0 and 1, such as 0.25.")
    patient = f"simulated-{seed}" if patient is None else patient
    if not re.fullmatch(r"[\w .-]{1,64}", patient, re.ASCII):
        raise UsageError("--patient takes up to 64 of A-Z, a-z, 0-9, space, '_', '.' and '-'.")
    if isinstance(scanner, str):
        scanner = SCANNERS[_one_of("--scanner", scanner.lower(), SCANNERS)]
    if pitch is not None:
        scanner = replace(scanner, pitch=pitch)
    _one_of("--coarse", str(coarse), ["1", "2", "4", "8"])
    position = _one_of("--position", position.upper(), POSITIONS)
    if isinstance(phantom, str):
        is_body = _one_of("--phantom", phantom, ["body", "water"]) == "body"
        random = random_for(seed, "body", patient)
        lying = [*body(random, field_mm, length_mm), *table(field_mm, onto_table(position))]
        phantom = lying if is_body else water_cylinder()
    exam = Exam(
        scanner=scanner.coarser(coarse),
        parts=phantom,
        patient=patient,
        position=position,
        length_mm=length_mm,
        clockwise=clockwise,
        table_in=table_in,
        explicit_vr=explicit_vr,
        channels_first=channels_first,
        shuffle=shuffle,
        seed=seed,
    )
    doses = {"Full": i0} | ({"Low": i0 * low_dose} if low_dose else {})
    if exam.views + length_mm / step_mm > MOST_SIMULATED_FILES:
        raise UsageError(
            f"that scan has more than {MOST_SIMULATED_FILES} files. Lower --length-mm, or raise "
            "--pitch, --step-mm or --coarse."
        )
    view_bytes = 2 * exam.scanner.channels * exam.scanner.rows + _HEADER_BYTES
    size = 512 // coarse
    with _new_folder(output, len(doses) * exam.views * view_bytes) as root:
        for dose, photons in doses.items():
            exam.write_projections(root, f"{dose} dose projections", photons, noise)
        exam.write_images(
            root, "Full dose images", size, field_mm / size, center_mm, slice_mm, step_mm
        )
    log.info(f"{exam.views} views of {exam.scanner.channels} x {exam.scanner.rows} a series.")


def _one_of(flag: str, word: str, known: Iterable[str]) -> str:
    if word not in known:
        raise UsageError(f"{flag} cannot be '{word}'. {suggest(word, known)}")
    return word


@contextlib.contextmanager
def _new_folder(output: str | os.PathLike[str], needed_bytes: int) -> Iterator[Path]:
    if is_standard_stream(output):
        raise UsageError("a scan is many files. Give -o a folder.")

    def check_unused(path: Path) -> None:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise CtkitError(f"{output} exists already. Remove it, or give -o a new folder.")

    with whole_folder(output, check_unused) as folder:
        if shutil.disk_usage(folder).free < needed_bytes:
            raise CtkitError(
                f"{output} needs {needed_bytes / 1e9:.2g} GB, more than the disk has left. Lower "
                "--length-mm, or raise --coarse."
            )
        yield folder
