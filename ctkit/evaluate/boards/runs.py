"""Which rows are repeated runs of one solver, and so are pooled."""

from collections.abc import Iterator

import pandas as pd

from ctkit.caveats import Check
from ctkit.errors import CtkitError, some
from ctkit.evaluate.boards.board_caveats import BoardCaveats
from ctkit.evaluate.notes import Note
from ctkit.files.runs import parse_run_name

_SEEDS = ["train_seed", "seed"]
_RECIPE = "their settings, source, limits of steps or time, or training data"
_OWN_NAMES = "Give each setting its own name, with 'ctkit reconstruct --name' or in the table."


def solver_names(table: pd.DataFrame, notes: list[Note]) -> pd.Series:
    """`unet` for the entries `unet-seed1` and `unet-seed2`, if only their seeds differ.

    Equal settings alone are not enough: entries with other names are meant to stand apart.
    """
    keys = ["solver", *_SEEDS]
    # The folds of a run have a recipe each, and all of them together stand for the run.
    stated = table[[*keys, "recipe"]].drop_duplicates().astype({"recipe": str})
    entries = stated.groupby(keys, sort=False)["recipe"].agg(lambda own: "+".join(sorted(own)))
    # By solver, and so on, each in the order of its first row.
    entries = entries.reset_index().sort_values(keys, key=lambda c: c.factorize()[0])
    entries["seeds"], entries["name"] = _seeds(entries), entries["solver"].astype(str)
    stated = entries[entries["recipe"] != ""]
    stated["stem"] = [_stem(row.solver, row.seed, row.train_seed) for row in stated.itertuples()]
    for (_, stem), alike in stated.groupby(["recipe", "stem"], sort=False):
        if alike["solver"].nunique() > 1:
            seeds = alike.drop_duplicates(["solver", "seeds"])["seeds"]
            is_taken = (entries["name"].drop(alike.index) == stem).any()
            if seeds.is_unique and (seeds != "").all() and not is_taken:
                entries.loc[alike.index, "name"] = stem
    notes += _kept_apart(stated.assign(name=entries["name"]))
    return table[keys].join(entries.set_index(keys)["name"].astype("category"), on=keys)["name"]


def _kept_apart(entries: pd.DataFrame) -> Iterator[Note]:
    """Of entries that look like runs of one solver, by their settings or by their names."""
    for _, alike in entries.groupby("recipe", sort=False):
        seeds = dict(zip(alike["name"], alike["seeds"], strict=True))
        if len(set(seeds.values()) - {""}) > 1:
            yield Note(
                f"{some(list(seeds))} have the same settings and differ only in their seeds, but "
                "are ranked separately because of their names. To pool them as runs of one "
                "solver, name them NAME-seed1, NAME-seed2 and so on."
            )
    for _, alike in entries.groupby("stem", sort=False):
        recipes = dict(zip(alike["name"], alike["recipe"], strict=True))
        if len(set(recipes.values())) > 1:
            text = (
                f"{some(list(recipes))} are named like runs of one solver, but are not pooled, "
                f"because they differ in {_RECIPE}."
            )
            yield Note(text, warning=True)


def _stem(name: str, *seeds: str) -> str:
    """The name without its seed. Folds stay apart, since each may have been scored on all cases."""
    parsed = parse_run_name(name, [int(seed) for seed in seeds if seed.isdecimal()])
    return name if parsed.seed is None else parsed.method + parsed.fold


def _seeds(table: pd.DataFrame) -> pd.Series:
    """Each row's seeds as one label, such as "1/0" for the training seed 1 and the seed 0."""
    pairs = pd.MultiIndex.from_frame(table[_SEEDS].drop_duplicates())
    labels = pd.Series(["/".join(filter(None, pair)) for pair in pairs], pairs, "category", "seeds")
    return table[_SEEDS].join(labels, on=_SEEDS)["seeds"]


def run_labels(table: pd.DataFrame, notes: list[Note], caveats: BoardCaveats) -> pd.Series:
    """The run of each row; "" for a solver with one run."""
    rows = table[
        [
            "solver",
            "file",
            "recipe",
            "protocol_hash",
            "params",
            "status",
            "accepted",
            "run",
            *_SEEDS,
        ]
    ].assign(seeds=_seeds(table), place=table.groupby(["group", "case"]).ngroup())
    labels, in_folds = pd.Series("", table.index, object), []
    for solver, own in rows.groupby("solver", sort=False):
        column = "run" if own["run"].nunique() > 1 else "seeds"
        runs, cases = own[column].unique().tolist(), own["place"].nunique()
        held = cases if len(runs) == 1 else (~own.duplicated([column, "place"])).sum()
        recipes = set(own["recipe"].unique()) - {""}
        # Seeds that never meet on a case belong to shards or to the cases, and not to runs.
        is_one_run = held == cases or "" in runs
        if not is_one_run and _runs_differ(own):
            cause = (
                f"the runs of '{solver}' are not pooled fairly: they differ in {_RECIPE}, or in "
                f"their parameter count. {_OWN_NAMES}"
            )
            caveats.refuse(Check.MIXED_RUNS, cause, own)
        elif len(recipes) > 1:
            if own["protocol_hash"].nunique() == 1 and own["protocol_hash"].iloc[0]:
                in_folds.append(solver)
            else:
                cause = f"the cases of '{solver}' were solved with different settings. {_OWN_NAMES}"
                caveats.refuse(Check.MIXED_RUNS, cause, own)
        if is_one_run:
            continue
        if 2 * held <= len(runs) * cases:
            raise CtkitError(
                f"'{solver}' has {len(runs)} seeds or runs in {own['file'].iloc[0]}, but on "
                "average each has no more than half of the cases. Give all cases of one run the "
                "same seed."
            )
        labels.loc[own.index] = own[column].to_numpy()
        pooled = f"{solver} has {len(runs)} runs, which are pooled by averaging their scores."
        assumed = "" if recipes else " Their settings are not stated, and are taken to be equal."
        notes.append(Note(f"{pooled} They have {_told_apart(own, column)}.{assumed}"))
    if in_folds:
        text = (
            f"the scores of {some(in_folds)} come from several folds, and each patient counts "
            "once. Folds share training data, so intervals and tests are somewhat too sure."
        )
        notes.append(Note(text))
    return labels.astype("category")


def _runs_differ(rows: pd.DataFrame) -> bool:
    """On any one case: folds differ from each other, and only their seeds must agree."""
    stated = rows[rows["status"] != "missing"]
    recipes = stated[stated["recipe"] != ""].groupby("place")["recipe"].nunique()
    return bool((recipes > 1).any() or (stated.groupby("place")["params"].nunique() > 1).any())


def _told_apart(rows: pd.DataFrame, column: str) -> str:
    """Which runs these are, in words. A seed that all of them share is not worth naming."""
    words = {"run": "labels", "train_seed": "training seeds", "seed": "seeds"}
    clauses = []
    for name in ["run"] if column == "run" else _SEEDS:
        if name == "seed" and rows["seed"].astype(str).equals(rows["train_seed"].astype(str)):
            continue
        if len(values := sorted(rows[name].unique(), key=lambda text: (len(text), text))) > 1:
            clauses.append(f"the {words[name]} {some([value or 'none' for value in values])}")
    return ", and ".join(clauses)
