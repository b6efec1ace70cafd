"""Writes the result tables of README.md and docs/results.md from the records in benchmarks/results.

    python benchmarks/result_tables.py

It trains nothing and needs no data. Each table stands between two comments that name it.
"""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from spefe_hf.evaluation.wording import SENTIMENT_COLUMNS, format_value, metric_title
from spefe_hf.studies.table import format_spread, markdown_table

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")

# A row's title, and the folder of its records.
MAIN = {
    "`base`": "mosi-base/full",
    "`base`, text only": "mosi-base/text-only",
    "`paper`": "mosi-paper/full",
    "`fast`": "mosi-fast/full",
    "`accurate`": "mosi-accurate/full",
}
HARDENED = {"`base`, hardened": "mosi-base/hardened"}
MISSING = {"`base`": MAIN["`base`"], **HARDENED, "`fast`": MAIN["`fast`"]}
ENCODERS = {"DistilBERT": "mosi-distilbert/full", "ModernBERT-base": "mosi-modernbert/full"}
HEADLINE = ("mae", "corr", "acc2_non0")

Record = dict[str, Any]


def records(folder: str) -> list[Record]:
    runs = [json.loads(path.read_bytes()) for path in (RESULTS / folder).glob("seed-*.json")]
    return sorted(runs, key=lambda run: run["seed"])


def means(rows: dict[str, str], metrics: Sequence[str], read: Callable[[Record], Record]) -> str:
    def cells(runs: list[Record]) -> list[str]:
        return [str(len(runs)), *(format_spread(key, [read(run)[key] for run in runs]) for key in metrics)]

    header = ["Recipe", "Seeds", *map(metric_title, metrics)]
    return markdown_table(header, ([title, *cells(records(folder))] for title, folder in rows.items()))


def each_seed(rows: dict[str, str]) -> str:
    def cell(run: Record) -> str:
        mae, accuracy = (format_value(key, run["test"][key]) for key in ("mae", "acc2_non0"))
        return f"{mae} / {accuracy} ({run['best_epoch']:.0f})"

    cells = {title: {run["seed"]: cell(run) for run in records(folder)} for title, folder in rows.items()}
    seeds = sorted(set().union(*cells.values()))
    lines = ([title, *(own.get(seed, "") for seed in seeds)] for title, own in cells.items())
    return markdown_table(["Recipe", *(f"Seed {seed}" for seed in seeds)], lines)


def study_cells(study: str, split: str, corner: str) -> dict[str, dict[str, str]]:
    """One of a study's own tables, by row and metric. Its intervals need the labels, which are not here."""
    section = (RESULTS / study).read_text("utf-8").split(f"## {split}\n")[1]
    table = next(part for part in section.split("\n\n") if part.startswith(f"| {corner} |"))
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    return {name: dict(zip(SENTIMENT_COLUMNS, cells, strict=True)) for name, *cells in rows}


def comparison(study: str, split: str) -> str:
    """Each variant's means, and beside each its difference from the control."""
    values, changes = (study_cells(study, split, corner) for corner in ("Variant", "Difference"))
    metrics = ("mae", "acc2_non0")
    header = [title for key in metrics for title in (metric_title(key), "Less the control")]
    rows = (
        [name, *(cell for key in metrics for cell in (own[key], changes.get(name, {}).get(key, "")))]
        for name, own in values.items()
    )
    return markdown_table(["Variant", *header], rows)


TABLES: dict[str, Callable[[], str]] = {
    "headline": lambda: means(MAIN, HEADLINE, lambda run: run["test"]),
    "test": lambda: means(MAIN | HARDENED, SENTIMENT_COLUMNS, lambda run: run["test"]),
    "seeds": lambda: each_seed(MAIN | HARDENED),
    "validation": lambda: means(MAIN | HARDENED, HEADLINE, lambda run: run["validation"]),
    "text-only": lambda: comparison("mosi-base/text-only.md", "Test"),
    "missing": lambda: means(MISSING, HEADLINE, lambda run: run["missing_input"]["test"]),
    "missing-validation": lambda: means(MISSING, HEADLINE, lambda run: run["missing_input"]["validation"]),
    "stream-losses": lambda: comparison("mosi-paper/stream-losses.md", "Validation"),
    "encoders": lambda: means(ENCODERS, HEADLINE, lambda run: run["validation"]),
}


def fill(page: str) -> str:
    return re.sub(
        r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{TABLES[found[2]]()}\n\n{found[3]}",
        page,
        flags=re.S,
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(fill(path.read_text("utf-8")), encoding="utf-8")
