"""`import`: outside data in, a ctkit file of images or scans out, or a folder of scans."""

import os
from collections.abc import Sequence

from ctkit.caveats import Accept, checked
from ctkit.checks.window import DEFAULT_WINDOW, Window, checked_window
from ctkit.errors import UsageError
from ctkit.files.case_loop import case_loop
from ctkit.files.config import GeometrySource
from ctkit.files.history import Step
from ctkit.files.privacy import PATIENT_RULES
from ctkit.files.scan_folders import is_folder
from ctkit.files.shards import parse_shard
from ctkit.files.streams import Location, Locations, check_output
from ctkit.geometry import checked_count
from ctkit.importers.axes import parse_axes
from ctkit.importers.detector_change import DetectorChange
from ctkit.importers.discover import find_cases
from ctkit.importers.flags import (
    as_usage,
    check_flags_applied,
    check_flags_fit,
    checked_flags,
    checked_scale,
    path_words,
    row_range,
    warn_of_idle_flags,
)
from ctkit.importers.geometry import by_geometry, given_shape, scan_geometry
from ctkit.importers.grid import Regridder, choose_grid
from ctkit.importers.outputs import record_inputs, widest, write_parts
from ctkit.importers.paths import split_path
from ctkit.importers.patients import AUTO, checked_rule
from ctkit.importers.source import ImportedCase, OpenFiles, Reading
from ctkit.importers.truth import join_truth, own_truths
from ctkit.importers.write import ScansPart, save_images
from ctkit.projector.coverage import with_grid_for_offset
from ctkit.units import WATER_PER_MM


@checked
def import_data(
    paths: Locations,
    output: Location,
    *,
    geometry: GeometrySource | None = None,
    truth: Locations = None,
    size: int | None = None,
    pixel_mm: float | None = None,
    units: str | None = None,
    water: float = WATER_PER_MM,
    window: Window | None = None,
    axes: str | None = None,
    truth_axes: str | None = None,
    flat: str | os.PathLike[str] | float | None = None,
    dark: str | os.PathLike[str] | float | None = None,
    air: int | None = None,
    rows: str | None = None,
    bin_offset: float | None = None,
    bin: int | None = None,
    pad: int | None = None,
    scale: float | None = None,
    offset: float | None = None,
    patients: str = AUTO,
    shard: str | None = None,
    accept: Accept = (),
) -> None:
    """Convert files and folders to one file of images, or of scans if they hold sinograms.

    `geometry` says that bare arrays are sinograms, and `truth` names their images. `size` and
    `pixel_mm` set the image grid. `units` is that of bare images: 1/mm, 1/cm or hu.
    `water` is the attenuation of 0 HU, in 1/mm. `axes` and `truth_axes` name the axes of bare
    arrays, as in "row,column,case". Raw counts need `flat` or `air`, and may have `dark`. `rows`
    ("A:B") picks detector rows. `bin_offset` replaces the geometry's. `bin` averages so many bins
    into one, and `pad` extends truncated views by so many. Bare values are multiplied by `scale`,
    and then `offset` is added. `patients` says who is one patient: each folder, file or image; all
    as one; by DICOM's id or name; or by what a regular expression finds in each path.

    If `output` is a folder, it gets a file of scans for each geometry.
    """
    size, pixel_mm, units, water = checked_flags(size, pixel_mm, units, water)
    scale, offset = checked_scale(scale, offset)
    with as_usage():
        bin = None if bin is None else checked_count("--bin", bin)
        pad = None if pad is None else checked_count("--pad", pad)
    window = None if window is None else checked_window(window)
    for words in (axes, truth_axes):
        if words is not None:
            parse_axes(words)
    arguments, truth_arguments = path_words(paths) or ["-"], path_words(truth)
    if not is_folder(output):
        check_output(output, arguments + truth_arguments, "images", "scans")
    if shard is not None:
        parse_shard(shard)  # before any input is read
    step = Step("import")
    if checked_rule(patients) != AUTO:
        step.settings["patients"] = patients if patients in PATIENT_RULES else "pattern"
    of_the_data, of_the_truth = _rules(patients, arguments, truth_arguments)
    with OpenFiles() as open_files:
        reading = Reading(
            sinogram_shape=given_shape(geometry, size),
            units=units,
            water=water,
            open_files=open_files,
            settings=step.settings,
            pixel_mm=pixel_mm,
            has_truth_flag=bool(truth_arguments),
            axes=axes,
            flat=None if flat is None else str(flat),
            dark=None if dark is None else str(dark),
            air=None if air is None else checked_count("--air", air),
            rows=None if rows is None else row_range(rows),
            scale=scale,
            offset=offset,
            patients=of_the_data,
            changes_detector=bool(bin or pad),
        )
        cases = find_cases(arguments, reading)
        of_detector = {"--bin-offset": bin_offset, "--bin": bin, "--pad": pad}
        check_flags_fit(cases[0], geometry, truth_arguments, of_detector)
        if truth_arguments:
            subjects = {case.subject for case in cases if case.subject}
            reading = reading.for_truth(truth_axes, of_the_truth, subjects)
            images = find_cases(truth_arguments, reading)
            truths, step.settings["truth_joined_by"] = join_truth(cases, images)
        else:
            truths = own_truths(cases)
        check_flags_applied(cases[0], reading)
        warn_of_idle_flags(step, units=units, axes=axes, truth_axes=truth_axes)

        if size and "bin_mm" in step.settings:
            pixel_mm = None  # --pixel-mm gave the width of a bin, so it does not set the grid
        images = truths if cases[0].is_sinogram else cases
        side, pixel = choose_grid(images, size, pixel_mm) if images else (size, pixel_mm)
        window = window or _widest_window(images or cases)
        if cases[0].is_sinogram:
            parts = []
            for places in by_geometry(cases) if is_folder(output) else [range(len(cases))]:
                own = [cases[at] for at in places]
                scan = scan_geometry(own, geometry, side, pixel, step.inputs)
                if bin_offset is not None:
                    scan = scan.replace(bin_offset=bin_offset)
                    step.settings["bin_offset"] = scan.bin_offset
                    if side is None and pixel is None:
                        scan = with_grid_for_offset(scan)
                on_grid = Regridder(scan.image_size, scan.pixel_mm, bare_mm=pixel_mm)
                own_truth = [truths[at] for at in places] if truths else []
                parts.append(ScansPart(own, own_truth, on_grid, DetectorChange(scan, bin, pad)))
            step.settings |= {key: n for key, n in (("bin", bin), ("pad", pad)) if n}
            write_parts(parts, output, shard, step, reading, window)
        else:
            if is_folder(output):
                raise UsageError(
                    f"{output} is a folder, and images go in one file. Give -o a file."
                )
            assert side is not None
            step.settings |= {"size": side, "pixel_mm": pixel}
            record_inputs(step, cases, reading, output)
            on_grid = Regridder(side, pixel or 1.0, bare_mm=pixel_mm)
            with case_loop("images", output, shard) as loop:
                save_images(loop, step, cases, on_grid, window, pixel is None, reading.trained_on)
        reading.defects.note()


def _rules(patients: str, arguments: Sequence[str], truth: Sequence[str]) -> tuple[str, str]:
    """--patients for the data and for --truth, whose paths count if the data are one file."""
    if patients == AUTO:
        return AUTO, AUTO
    is_lone = len(arguments) == 1 and not split_path(arguments[0])[0].is_dir()
    return ("image", patients) if truth and is_lone else (patients, "image")


def _widest_window(cases: Sequence[ImportedCase]) -> Window | None:
    """None if no file states one."""
    if not any(case.window for case in cases):
        return None
    return widest([case.window or DEFAULT_WINDOW for case in cases])
