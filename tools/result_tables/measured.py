"""The board of measured scans, and how well the simulated boards predict it."""

import statistics

from result_tables.boards import RESULTS, Row, board, correlation, markdown
from result_tables.breast import BOARDS, breast_board
from result_tables.factors import all_geometries
from result_tables.low_dose import on_the_patients

SCANNERS = {"helsinki": "Helsinki discs", "walnut": "walnut", "tooth": "tooth"}
METRIC = "hr_held_out"


def on_scanner(name: str) -> dict[str, Row]:
    return board(*sorted(RESULTS.glob(f"measured/{name}/*.csv")), metric=METRIC)


def on_all_scanners() -> dict[str, Row]:
    """The best first. Each scanner counts once, so that five discs do not outweigh the others."""
    boards = [on_scanner(name) for name in SCANNERS]
    means = {name: statistics.mean(each[name][METRIC] for each in boards) for name in boards[0]}
    order = sorted(means, key=lambda name: -means[name])
    return {name: {"solver": name, "hr": means[name]} for name in order}


def measured() -> str:
    rows = []
    for name, row in on_all_scanners().items():
        values = *(on_scanner(each)[name][METRIC] for each in SCANNERS), row["hr"]
        rows.append([f"`{name}`", *(f"{value:.3f}".replace("-", "−") for value in values)])
    return markdown(["solver", *SCANNERS.values(), "mean"], rows)


def predicted() -> dict[str, list[str]]:
    """For each simulated board, the cells of its correlation with the measured one."""
    simulated = {f"breast, {name}": breast_board(name) for name in BOARDS}
    simulated |= {"low dose": on_the_patients(), "many factors": board(*all_geometries())}
    real = list(on_all_scanners().values())
    return {title: correlation(list(rows.values()), real) for title, rows in simulated.items()}


def predictions() -> str:
    rows = [[title, *cells] for title, cells in predicted().items()]
    return markdown(["simulated board", "solvers", "Spearman", "p"], rows)
