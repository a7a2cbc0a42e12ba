"""The manual's figures, from the per-case scores in results/. generate.py writes them."""

import logging
import re

from result_tables import breast, factors, findings, generalist, helsinki, low_dose, measured
from result_tables.hallucinations import hallucinations

WRITERS = (
    findings.findings,
    breast.breast_boards,
    breast.breast_correlations,
    breast.seeds,
    breast.tuning_gains,
    low_dose.low_dose,
    low_dose.low_dose_correlations,
    factors.factors,
    factors.fidelity_front,
    measured.measured,
    measured.predictions,
    generalist.generalist,
    generalist.generalist_checks,
    helsinki.helsinki_test,
    helsinki.helsinki,
    helsinki.helsinki_teaching,
    hallucinations,
)


def with_tables(page: str) -> str:
    """Each table or list follows a comment that names it, and ends at an empty line."""
    logging.getLogger("ctkit").setLevel(logging.ERROR)  # every CSV gets a warning
    writers = {writer.__name__: writer for writer in WRITERS}
    return re.sub(
        r"(<!-- `make docs` writes the (?:table|list) (\w+)\. -->\n\n)(?:.+\n)*",
        lambda found: f"{found[1]}{writers[found[2]]()}\n",
        page,
    )
