"""CPU time and peak memory of each per-case command at 200 and 2,000 cases of 512 x 512 pixels.

    python benchmarks/scale.py [FEW MANY]

Each number is a whole command, start included, on one thread and the breast geometry. The peer
copies the scans with h5py, 16 cases at a time. It exits with 1 if a command takes more than 1.5 GB,
or its time grows clearly faster than the cases. It needs a POSIX system and 12 GB in TMPDIR.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from import_memory import measure

from ctkit.report.text import format_table

MOST_MB = 1500
SLACK = 1.25  # for the noise in timing
PEER = "peer: h5py copy"
COPY = """
import h5py
with h5py.File("scans.h5") as old, h5py.File("copy.h5", "w") as new:
    for name in ("sinogram", "truth"):
        copy = new.create_dataset(name, old[name].shape, old[name].dtype)
        for first in range(0, len(copy), 16):
            copy[first : first + 16] = old[name][first : first + 16]
"""
# Each line of work, and the files that are not needed after it.
COMMANDS = {
    "phantom breast -n {cases} --size 512 -o images.h5": "",
    "insert-lesions images.h5 -n 1 -o lesions.h5": "lesions.h5",
    "project images.h5 --geometry breast --threads 1 -o scans.h5": "",
    "export images.h5 -o images.npy": "images.h5",
    "import images.npy --pixel-mm 0.3515625 -o imported.h5": "images.npy imported.h5",
    PEER: "copy.h5",
    "split scans.h5 --train 0.8 --val 0.1 --test 0.1 -o parts": "parts",
    "calibrate scans.h5 --ignore-truth --cases 1 --threads 1 -o fitted.h5": "fitted.h5",
    "degrade scans.h5 --gain-error 0.01 --shard 1/1 -o shard.h5": "scans.h5",
    "merge shard.h5 -o merged.h5": "shard.h5",
    "simulate-noise merged.h5 --i0 1e5 -o noisy.h5": "merged.h5",
    "reconstruct noisy.h5 --solver fbp --threads 1 -o fbp.h5": "",
    "score --scans noisy.h5 fbp.h5 --threads 1 -o scores.h5": "fbp.h5",
    "train noisy.h5 --val ../val.h5 --solver dd-bilateral-sup --steps 2 --threads 1 -o m.h5": "",
}


def ctkit(line: str) -> tuple[float, float]:
    return measure("-m", "ctkit", *line.split())


def chain(cases: int) -> Iterator[tuple[str, float, float]]:
    """The name, megabytes and CPU seconds of each command."""
    with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
        for line, spent in COMMANDS.items():
            if line == PEER:
                yield PEER, *measure("-c", COPY)
            else:
                yield line.split()[0], *ctkit(line.format(cases=cases))
            for path in map(Path, spent.split()):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def main(few: int = 200, many: int = 2000) -> None:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    found: dict[str, list[tuple[float, float]]] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        ctkit("phantom breast --size 512 --seed 1 -o other.h5")
        ctkit("project other.h5 --geometry breast -o val.h5")
        list(chain(3))  # so that no compiling is counted
        for cases in (few, many):
            for name, peak, seconds in chain(cases):
                print(f"{name}, {cases} cases: {seconds:.1f} s, {peak:.0f} MB", file=sys.stderr)
                found.setdefault(name, []).append((peak, seconds))
    rows, failed = [], []
    for name, ((small_peak, short), (peak, long)) in found.items():
        rows.append(
            {
                "command": name,
                f"s, {few}": f"{short:.1f}",
                f"s, {many}": f"{long:.1f}",
                "ratio": f"{long / short:.1f}",
                f"times the peer, {many}": f"{long / found[PEER][1][1]:.1f}",
                f"MB, {few}": round(small_peak),
                f"MB, {many}": round(peak),
            }
        )
        if name != PEER and (max(small_peak, peak) > MOST_MB or long / short > SLACK * many / few):
            failed.append(name)
    print(format_table(rows, "markdown"))
    if failed:
        sys.exit(f"beyond the limits: {', '.join(failed)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
