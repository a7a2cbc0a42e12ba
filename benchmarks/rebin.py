"""Time `ctkit rebin` beside plain pydicom loops that only read the same files.

    python benchmarks/rebin.py [--views 38000] [--folder DIR] [--only dcmread rebin]

The default is the size of a Mayo scan, and needs 12 GB in the folder. Each number is of a process
of its own, with the files in the page cache. `dcmread` does not even make arrays of the pixels.
It runs on Linux and macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ctkit.helical.simulator.scanners import SCANNERS

LOOP = """
import pathlib, sys, pydicom
for path in pathlib.Path(sys.argv[1]).iterdir():
    pydicom.dcmread(path){}
"""


def measure(*words: object) -> tuple[float, float, float]:
    """CPU seconds, wall-clock seconds and peak GB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {words}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--views", type=int, default=38_000)
    parser.add_argument("--folder", help="where the scan goes for the time of the run")
    parser.add_argument("--only", nargs="+", metavar="RUN", help="some rows of the table")
    given = parser.parse_args()
    scanner = SCANNERS["siemens"]
    length = (given.views / scanner.views - 1.02) * scanner.pitch * scanner.collimation_mm - 2
    with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
        scan, output = Path(scratch) / "scan", Path(scratch) / "scans.h5"
        projections, images = scan / "Full dose projections", scan / "Full dose images"
        simulate = "-m", "ctkit", "simulate-helical", "--phantom", "water", "--no-noise"
        rebin = "-m", "ctkit", "rebin", projections, "-o", output
        measure(*simulate, "--coarse", 8, "-o", scan)  # a first run compiles the kernels
        measure(*rebin, "--truth", images)
        scan.rename(scan.with_name("small"))
        measure(*simulate, "--length-mm", length, "-o", scan)
        runs = {
            "dcmread": ("-c", LOOP.format(""), projections),
            "pixel_array": ("-c", LOOP.format(".pixel_array"), projections),
            "rebin": rebin,
            "rebin-truth": (*rebin, "--truth", images),
            "rebin-1mm": (*rebin, "--slice-mm", 1),
        }
        runs = {name: runs[name] for name in given.only or runs}
        print(f"{'':12} CPU s  wall s  peak GB  CPU over the first")
        first = None
        for name, words in runs.items():
            output.unlink(missing_ok=True)
            cpu, wall, peak = measure(*words)
            first = first or cpu
            print(f"{name:12}{cpu:6.1f}{wall:8.1f}{peak:9.2f}{cpu / first:8.2f}", flush=True)


if __name__ == "__main__":
    main()
