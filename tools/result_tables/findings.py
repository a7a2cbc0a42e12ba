"""The findings that open docs/results.md. Their figures stand in none of its tables."""

import statistics
import textwrap

from result_tables.boards import best_without_training, board, correlation
from result_tables.breast import breast_board
from result_tables.factors import all_geometries
from result_tables.generalist import generalist_boards
from result_tables.helsinki import sums_by_level
from result_tables.low_dose import on_the_patients, on_the_rods
from result_tables.measured import on_all_scanners, predicted

_WIDTH = 120
_UNCERTAINTY_OF_D = 0.15


def finding(holds: bool, claim: str, evidence: str) -> str:
    """New results must not stand under a claim that they contradict."""
    if not holds:
        raise SystemExit(f"The results no longer show that: {claim} Rewrite it in {__file__}.")
    return f"**{claim}** {evidence}"


def of_measured_scans() -> str:
    means = {name: row["hr"] for name, row in on_all_scanners().items()}
    gaps = [mean - means["tv-iterative"] for mean in means.values()]
    return finding(
        max(gaps) < 0.05,
        "On measured scans with few views, total variation (TV) is hard to beat.",
        f"Of {len(gaps)} solvers, {sum(gap > 0 for gap in gaps)} are ahead of its defaults, by at "
        f"most {max(gaps):.2f} of headroom. All but `generalist` had at most a minute to train.",
    )


def of_short_arcs() -> str:
    sums = sums_by_level()
    kept = (3 - sums["limited-arc-long"][-1]) / (3 - sums["tv-iterative"][-1])
    return finding(
        kept < 0.5,
        "On measured short arcs, networks that learn from simulations are far ahead of TV.",
        f"At 30°, [`limited-arc-long`](#helsinki) closes {100 * (1 - kept):.0f} % of TV's gap to "
        "a perfect score.",
    )


def of_simulations() -> str:
    found = {title: float(spearman) for title, (_, spearman, _) in predicted().items()}
    return finding(
        min(found.values()) > 0.3 and max(found, key=found.__getitem__) == "many factors",
        "Simulations predict the measured order in part.",
        "The board that varies dose, views and a scanner's faults does so best.",
    )


def of_generalist() -> str:
    boards = [on_the_patients(), breast_board("retuned"), board(*all_geometries())]
    boards += generalist_boards().values()
    gains = [rows["generalist"]["hr"] - rows[best_without_training(rows)]["hr"] for rows in boards]
    return finding(
        statistics.median(gains) > 0,
        "`generalist` usually beats the iterative solvers, with no training on the scans.",
        f"It leads them in {sum(gain > 0 for gain in gains)} of {len(gains)} simulated tests, two "
        "of which were scanned with the solvers' own matrix.",
    )


def of_detectability() -> str:
    found = on_the_rods("d_cho")
    gain = max(found.values()) - found["fbp"]
    return finding(
        gain < _UNCERTAINTY_OF_D,
        "Headroom does not measure detectability.",
        f"No solver raises a Hotelling observer's d′ for faint rods by more than {gain:.2f} over "
        "FBP's, which is within its uncertainty.",
    )


def of_noise() -> str:
    good = [name for name, row in breast_board("noiseless").items() if row["hr"] > 0.7]
    fallen = sum(breast_board("noisy")[name]["hr"] < 0.001 for name in good)
    _, spearman, _ = correlation(*([*breast_board(x).values()] for x in ("noiseless", "noisy")))
    return finding(
        abs(float(spearman)) < 0.3,
        "A noiseless board, scanned with the solvers' own matrix, says little about noise.",
        f"Of the {len(good)} solvers that remove over 70 % of FBP's error on it, {fallen} are no "
        "better than FBP once noise is added.",
    )


def of_size() -> str:
    rows = breast_board("retrained")
    small = rows["robust-compact"]
    large = max((row for row in rows.values() if row["params"] > 1e5), key=lambda row: row["hr"])
    return finding(
        large["hr"] - small["hr"] < 0.01,
        "With minutes to train, on scans from the solvers' own matrix, few weights are enough.",
        f"`robust-compact` has {small['params']:,}, and was designed on such scans. Its headroom "
        f"is within 0.01 of that of `{large['solver']}`, which has {large['params']:,}.",
    )


def findings() -> str:
    measured = of_measured_scans, of_short_arcs, of_simulations
    simulated = of_generalist, of_detectability, of_noise, of_size
    wrapper = textwrap.TextWrapper(_WIDTH, "- ", "  ", break_on_hyphens=False)
    return "\n".join(wrapper.fill(write()) for write in (*measured, *simulated))
