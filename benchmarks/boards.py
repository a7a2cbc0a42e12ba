"""CPU time and peak memory of `rank` and `stattest` as the cases grow, for 100 solvers.

Each number is a whole command, start included. The peer reads the same long CSV table with the
csv module, and calls SciPy's t-test and Wilcoxon test for the leader against each other solver.
"""

import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ctkit.files.history import Step
from ctkit.files.scores import SETTINGS, write_scores
from ctkit.report.text import format_table

SOLVERS = 100
CASES = (1000, 10_000)


def write_inputs(folder: Path, cases: int) -> None:
    random = np.random.default_rng(0)
    hr = np.linspace(0.3, 0.7, SOLVERS)[:, None] + random.normal(0, 0.03, (SOLVERS, cases))
    ids, hashes = [f"case-{i}" for i in range(cases)], [f"{i:064}" for i in range(cases)]
    usual = {"rmse_fbp": 1.0, "gain": 1.0, "offset": 0.0, "rmse_uncalibrated": 1.0, "seconds": 1.0}
    usual |= {"status": "ok", "finished": True, "verified": True, "seen": False, "psnr": 40.0}
    rows = [
        usual
        | {"solver": name, "params": solver, "case": case, "group": case}
        | {"hr": value, "hr_raw": value, "rmse": 1 - value, "ssim": value}
        | {"measurement_hash": digest, "truth_hash": digest}
        for solver, own in enumerate(hr.tolist())
        for name in [f"solver-{solver}"]
        for case, digest, value in zip(ids, hashes, own, strict=True)
    ]
    settings = dict.fromkeys(SETTINGS, "any") | {"window": (0, 0.05)}
    write_scores(folder / "scores.h5", Step("benchmark"), rows, settings, 1)
    with (folder / "long.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["solver", "case", "hr", "ssim"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def peer(path: str) -> None:
    from scipy import stats

    scores: dict[str, dict[str, float]] = {}
    with Path(path).open(newline="") as file:
        for row in csv.DictReader(file):
            scores.setdefault(row["solver"], {})[row["case"]] = float(row["hr"])
    arrays = [np.array([own[case] for case in sorted(own)]) for own in scores.values()]
    leader, *others = sorted(arrays, key=np.mean, reverse=True)
    for other in others:
        print(stats.ttest_rel(leader, other).pvalue, stats.wilcoxon(leader, other).pvalue)


def measure(*words: object) -> tuple[float, float]:
    """CPU seconds, and peak memory in MB (as Linux counts it)."""
    command = [sys.executable, *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    rows: dict[str, dict[str, object]] = {}
    for cases in CASES:
        with tempfile.TemporaryDirectory() as name:
            measure(__file__, "write", name, cases)  # apart, or its memory would count for all
            scores, table = Path(name, "scores.h5"), Path(name, "long.csv")
            commands = {
                "rank scores.h5": ["-m", "ctkit", "rank", scores],
                "stattest scores.h5": ["-m", "ctkit", "stattest", scores],
                "stattest --all-pairs scores.h5": [
                    "-m",
                    "ctkit",
                    "stattest",
                    "--all-pairs",
                    scores,
                ],
                "rank long.csv": ["-m", "ctkit", "rank", table],
                "stattest long.csv": ["-m", "ctkit", "stattest", table],
                "peer: csv and SciPy": [__file__, "peer", table],
            }
            for title, words in commands.items():
                seconds, memory = measure(*words)
                row = rows.setdefault(title, {"command": title})
                row |= {f"s, {cases} cases": f"{seconds:.1f}", f"MB, {cases} cases": round(memory)}
    print(format_table(list(rows.values()), "markdown"))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder, cases]:
            write_inputs(Path(folder), int(cases))
        case ["peer", path]:
            peer(path)
        case _:
            main()
