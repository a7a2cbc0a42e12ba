"""How often equal solvers are told apart, and how often a true gap is found: docs/statistics.md.

A score is the patient's own level, plus noise of SD 0.02 for each solver and patient, plus the
run's shift, plus noise of SD 0.005. A board counts as wrong if any pair at all is separated. The
peer is the uncorrected paired t-test of the leader against each other solver.
"""

import numpy as np
from scipy import stats

from ctkit.evaluate.statistics.all_pairs import AllPairs
from ctkit.report.text import format_table

BOARDS = {2: 3000, 4: 2000, 10: 1000, 15: 600, 40: 300}
"""By the number of solvers. Boards with one run are cheap, and there are five times as many."""
ONE_TRAINED = {"runs": [3] + [1] * 39, "seed_sd": [0.02] + [0] * 39}
EQUAL = {
    "one run": {},
    "one run, 5 patients": {"patients": 5},
    "one run, half the scores at the floor": {"level": 0},
    "one run, skewed noise": {"is_skewed": True},
    "2 runs": {"runs": [2], "seed_sd": [0.02]},
    "3 runs": {"runs": [3], "seed_sd": [0.02]},
    "3 runs without a shift": {"runs": [3]},
    "2 to 5 runs": {"runs": [2, 5, 3, 4], "seed_sd": [0.05]},
    "3 runs against fixed rivals": ONE_TRAINED,
    "3 runs, SDs of 0.05 and 0.01": {"runs": [3], "seed_sd": [0.05, 0.01]},
    "3 runs, one SD of 0.05 among 0.002": {"runs": [3], "seed_sd": [0.05] + [0.002] * 39},
    "2 runs, one SD of 0.05 among 0.002": {"runs": [2], "seed_sd": [0.05] + [0.002] * 39},
}
AHEAD = {
    "one run, 0.03 ahead": {"gap": 0.03},
    "one run, 0.05 ahead": {"gap": 0.05},
    "one run, 5 patients, 0.2 ahead": {"gap": 0.2, "patients": 5},
    "2 runs, 0.15 ahead": {"gap": 0.15, "runs": [2], "seed_sd": [0.02]},
    "3 runs, 0.15 ahead": {"gap": 0.15, "runs": [3], "seed_sd": [0.02]},
    "5 runs, 0.1 ahead": {"gap": 0.1, "runs": [5], "seed_sd": [0.02]},
    "3 runs against fixed rivals, 0.15 ahead": {"gap": 0.15, **ONE_TRAINED},
}


def simulate(
    random: np.random.Generator,
    solvers: int,
    patients: int = 20,
    runs: tuple[int, ...] = (1,),
    seed_sd: tuple[float, ...] = (0,),
    level: float = 0.5,
    gap: float = 0,
    is_skewed: bool = False,
) -> list[np.ndarray]:
    """An array (run, patient) for each solver. The first is ahead by `gap`."""
    shape = solvers, patients
    own = 0.02 - random.exponential(0.02, shape) if is_skewed else random.normal(0, 0.02, shape)
    own += random.normal(level, 0.05, patients)
    own[0] += gap
    return [
        np.maximum(
            x + random.normal(0, sd, (count, 1)) + random.normal(0, 0.005, (count, patients)), 0
        )
        for x, count, sd in zip(
            own, np.resize(runs, solvers), np.resize(seed_sd, solvers), strict=True
        )
    ]


def separated(board: list[np.ndarray]) -> np.ndarray:
    means = {str(place): own.mean(axis=0) for place, own in enumerate(board)}
    runs = {str(place): own.mean(axis=1) for place, own in enumerate(board)}
    return AllPairs(means, runs).separated(list(means))


def peer(board: list[np.ndarray]) -> bool:
    leader, *others = sorted((own.mean(axis=0) for own in board), key=np.mean, reverse=True)
    differences = leader - np.array(others)
    t = differences.mean(axis=1) / differences.std(axis=1, ddof=1) * np.sqrt(len(leader))
    return bool(t.max() > stats.t.isf(0.025, len(leader) - 1))


def table(title: str, scenes: dict, measure, share: float) -> None:
    rows = []
    for name, options in scenes.items():
        rows.append({title: name})
        for solvers, boards in BOARDS.items():
            random = np.random.default_rng([solvers, *name.encode()])
            count = round(share * boards * (1 if "runs" in options else 5))
            found = [measure(simulate(random, solvers, **options)) for _ in range(count)]
            rows[-1][str(solvers)] = f"{100 * np.mean(found):.1f}"
    print(format_table(rows, "markdown"), flush=True)


if __name__ == "__main__":
    table("% of boards with a false winner", EQUAL, lambda board: separated(board).any(), 1)
    table("% of rivals beaten", AHEAD, lambda board: separated(board)[0, 1:].mean(), 0.2)
    table("uncorrected", {name: EQUAL[name] for name in ("one run", "3 runs")}, peer, 0.5)
