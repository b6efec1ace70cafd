"""One self-contained HTML page about a model on a split."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from ..common_spefe import describe_dataset
from ..pipeline_spefe import SpefePipeline
from . import figures, wording
from .intervals import MIN_GROUPS, metric_intervals, read_groups
from .prepared import prepare, sample_indices
from .robustness import measure_robustness
from .scoring import ScoredSplit

MAX_DRAWN = 1000  # clips in the map and in each scatter plot
MAX_DAMAGED = 250  # clips in the robustness curves, which pass each of them up to 26 times

_TEMPLATE = Path(__file__).with_name("report_template.html")
_MARK = b'<meta name="generator" content="spefe evaluate">'


def check_report(path: str | os.PathLike) -> Path:
    """Refuse a report that could not be written, or would replace something else. Call it before scoring."""
    path = Path(path).expanduser()
    if importlib.util.find_spec("sklearn") is None:
        raise ValueError('The report needs scikit-learn for its t-SNE map: pip install ".[report]"')
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so its name must end in .html, unlike {path}.")
    if path.exists() and (path.is_dir() or (path.stat().st_size and _MARK not in path.read_bytes())):
        raise FileExistsError(f"{path} exists and is not an earlier report. Choose another name.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OSError(f"Cannot write {path}: {folder} is not a writable folder. Choose another place.")
    return path


def _model_name(pipe: SpefePipeline) -> str:
    """A Hub id or a folder's name. A page that is passed on must not carry a local path."""
    name = pipe.model.name_or_path
    local = name and (Path(name).exists() or Path(name).is_absolute())
    return Path(name).resolve().name if local else name or "SPEFE"


def write_report(
    pipe: SpefePipeline,
    dataset: Any,
    scored: ScoredSplit,
    path: str | os.PathLike,
    *,
    robustness: Sequence[dict[str, Any]] | None = None,
    progress: bool = True,
) -> None:
    """Write the page for `scored`, which is `score_split`'s result for `pipe` and the split `dataset`.

    Args:
        robustness: Rows of `measure_robustness` that are already at hand. Otherwise they are measured here.
    """
    path = check_report(path)
    if scored.training_clips_left_out and set(scored.ids) <= set(dataset["id"][:]):
        dataset = scored.dataset
    if list(scored.ids) != list(dataset["id"][:]):
        raise ValueError(
            f"The scores are not of these clips. Pass the split {scored.name!r} that was scored."
        )
    if robustness is None:
        robustness = measure_robustness(pipe, dataset, max_clips=MAX_DAMAGED, progress=progress)
    config, groups, shown = pipe.model.config, read_groups(dataset), sample_indices(len(dataset), MAX_DRAWN)
    clips = prepare(pipe, dataset.select(shown, keep_in_memory=True))
    judged = figures.Judged.each(scored)

    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    page = environment.from_string(_TEMPLATE.read_text(encoding="utf-8")).render(
        wording=wording,
        model=_model_name(pipe),
        config=config,
        source=describe_dataset(dataset),
        absent=[name for name in config.modalities if not any(name in clip.features for clip in clips)],
        scored=scored,
        groups=len(set(groups)),
        min_groups=MIN_GROUPS,
        intervals=metric_intervals(scored.scores, scored.labels, groups, scored.targets),
        judged=judged,
        confusions={title: table for each in judged for title, table in each.confusions().items()},
        drawn=len(shown),
        scatters=[chart for each in judged for chart in each.scatters(shown)],
        map=judged[0].tsne_map(shown, pipe.run_clips(clips, output="pooler_output")),
        texts=dataset["text"],
        curve_metrics=figures.curve_metrics(robustness[0]),
        robustness=robustness,
        curves=figures.curves(robustness),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
