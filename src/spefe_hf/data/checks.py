"""The checks that every reader's output passes, and the description that they add up to."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common_spefe import MOSEI_EMOTIONS, SENTIMENT, Target, is_from_media
from .benchmarks import SIMS_RANGE, claims_benchmark, is_benchmark, looks_like_sims
from .schema import (
    EMOTIONS,
    FORMAT_VERSION,
    MODALITIES,
    TARGETS_VERSION,
    Source,
    check_shape,
    pack_matrices,
    unpack_matrices,
)
from .splits import BENCHMARKS, standard_folds

_NO_TARGETS = ("id", "group", "text", *MODALITIES, "split", "path")
# (benchmark, audio width, video width) of the COVAREP and FACET features that CMU published.
PUBLISHED_WIDTHS = {("mosi", 5, 20), ("mosi", 74, 47), ("mosi", 74, 35), ("mosei", 74, 35)}


class Checker:
    """Brings batches to the schema, refuses what cannot be, and counts what it changes."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.widths: dict[str, int] = {}
        self.columns: list[str] = []
        self.clips = 0
        self._in_benchmark: Counter[str] = Counter()
        self._videos = {name: pa.array(list(standard_folds(name))) for name in BENCHMARKS}
        self._row_per_word = dict.fromkeys(MODALITIES, True)
        self._lowest: dict[str, float] = {}  # of each target that has numbers

    def check(self, batch: pa.Table) -> pa.Table:
        columns = {name: batch[name].cast(pa.string()) for name in ("id", "group", "text")}
        self.source.note("clips without text", (pc.binary_length(columns["text"]).to_numpy() == 0).sum())
        for modality in MODALITIES:
            columns[modality] = self._matrices(batch, modality)
        columns |= self._labels(batch)
        if self.columns and self.columns != list(columns):
            raise ValueError(
                f"{self.source.where}: only some of its parts have "
                f"{' and '.join(sorted(set(self.columns) ^ set(columns)))}. Load the parts one by one."
            )
        self.columns = list(columns)
        self.clips += len(batch)
        for name, videos in self._videos.items():
            self._in_benchmark[name] += pc.sum(pc.is_in(columns["group"], videos)).as_py()
        return pa.table(columns)

    def description(self, splits: Mapping[str, pa.Table], method: str) -> dict[str, Any]:
        """What `source_info` will return, given the checked clips and how they got their split."""
        source = self.source
        benchmark = next((name for name, n in self._in_benchmark.items() if n >= 0.9 * self.clips), None)
        feature_set = {m: dict(source.feature_set[m]) if m in self.widths else {} for m in MODALITIES}
        published = (benchmark, *map(self.widths.get, MODALITIES)) in PUBLISHED_WIDTHS
        for modality, known in feature_set.items():
            if source.inherited.get("feature_set") or modality not in self.widths:
                continue
            if published and not source.inherited.get("synthetic"):
                known.setdefault("extractor", "COVAREP" if modality == "audio" else "FACET")
            if self._row_per_word[modality]:
                known.setdefault("alignment", "word")

        scale: tuple[float, float] | None
        if all(map(looks_like_sims, splits.values())):
            scale = source.label_range or SIMS_RANGE
            genuine = "sims" if method == "source" and scale == SIMS_RANGE else None
        else:
            scale = source.label_range or source.inherited.get("label_range")
            usual = tuple(scale or (SENTIMENT.low, SENTIMENT.high)) == (SENTIMENT.low, SENTIMENT.high)
            known_good = source.verified or (benchmark and is_benchmark(benchmark, splits))
            genuine = benchmark if usual and known_good else None
        if source.require_labels and not scale and min(self._lowest.values(), default=-1) >= 0:
            source.note(
                "labels with none below 0, although 0 is read as neutral and -3 as most negative", self.clips
            )
        targets = [self._target(name, scale) for name in self.columns if name not in _NO_TARGETS]
        if source.require_labels and source.label_range and all(t.kind != "scale" for t in targets):
            raise ValueError(f"{source.where}: its labels are classes, which have no range. Leave it out.")
        return {
            "synthetic": False,
            **source.inherited,
            "name": self._name(genuine),
            "format": source.format,
            "version": FORMAT_VERSION if {SENTIMENT, MOSEI_EMOTIONS}.issuperset(targets) else TARGETS_VERSION,
            "split": method,
            "targets": [target.to_dict() for target in targets],
            "label_range": scale,
            "feature_set": feature_set,
            "notes": dict(source.notes),
        }

    def _name(self, benchmark: str | None) -> str:
        source = self.source
        # Figures on features from the media extra are not the benchmark's, even on its videos.
        from_media = any(map(is_from_media, source.feature_set.values()))
        if benchmark and not from_media:
            return benchmark
        name = source.inherited.get("name", source.name)
        own = (choice for choice in (name, source.name) if not claims_benchmark(choice))
        return next(own, f"{name}-{'media' if from_media else 'custom'}")

    def _target(self, name: str, scale: tuple[float, float] | None) -> Target:
        if name == "emotions":
            return MOSEI_EMOTIONS
        classes = sorted(self.source.classes.get(name, ()))
        if not classes:
            return Target(name, low=scale[0], high=scale[1]) if scale else Target(name)
        if self.source.require_labels and len(classes) == 1:
            raise ValueError(
                f"{self.source.where}: every {name} is {classes[0]!r}. Add clips of another class, or name "
                "another column with --column label=HEADER."
            )
        return Target(
            name, "classes", tuple(classes if len(classes) > 1 else [*classes, f"not {classes[0]}"])
        )

    def _refuse(self, bad: np.ndarray, ids: pa.ChunkedArray, problem: str) -> None:
        if bad.any():
            raise ValueError(f"{self.source.where}: clip {ids[int(bad.argmax())].as_py()!r} {problem}.")

    def _labels(self, batch: pa.Table) -> dict[str, pa.Array]:
        """Each target's column. A clip may lack some, but not all if labels are required."""
        labels, unlabelled = {}, np.ones(len(batch), bool)
        for name in (name for name in batch.column_names if name not in _NO_TARGETS):
            column = batch[name].combine_chunks()
            has_classes = name in self.source.classes
            if name == "emotions":
                labels[name], lacking = self._emotions(column, batch["id"])
            elif pa.types.is_null(column.type) and not has_classes and name not in self._lowest:
                labels[name], lacking = column, np.ones(len(batch), bool)  # a later part may tell its type
            elif pa.types.is_string(column.type) or (pa.types.is_null(column.type) and has_classes):
                column = column.cast(pa.string())
                labels[name] = pc.if_else(pc.equal(column, ""), None, column)
                lacking = labels[name].is_null().to_numpy(zero_copy_only=False)
                self.source.classes.setdefault(name, set()).update(
                    labels[name].drop_null().unique().to_pylist()
                )
            else:
                labels[name], lacking = self._numbers(column, name, batch["id"])
            if name in self.source.classes and name in self._lowest:
                raise ValueError(
                    f"{self.source.where}: the {name} is a number in some parts and a word in others. "
                    "Write it one way throughout."
                )
            self.source.note(f"clips without a usable value for {name}", lacking.sum())
            unlabelled &= lacking
        if self.source.require_labels and labels:
            problem = "has a label that is missing or NaN. Give it one, or remove the clip"
            self._refuse(unlabelled, batch["id"], problem)
        return labels

    def _numbers(self, column: pa.Array, name: str, ids: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
        labels = column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        if self.source.require_labels:
            self._refuse(np.isinf(labels), ids, f"has an infinite {name}. Correct it, or remove the clip")
        lacking = ~np.isfinite(labels)
        self._lowest[name] = float(labels[~lacking].min(initial=self._lowest.get(name, np.inf)))
        return pa.array(np.where(lacking, np.float32("nan"), labels)), lacking

    def _emotions(self, column: pa.Array, ids: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
        problem = f"does not have a finite score for each of {', '.join(EMOTIONS)}. Give all or none"
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        self._refuse((lengths != len(EMOTIONS)) & (lengths > 0), ids, problem)
        scores = np.full((len(column), len(EMOTIONS)), np.nan, np.float32)
        values = column.flatten().cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        scores[lengths > 0] = values.reshape(-1, len(EMOTIONS))
        lacking = np.asarray(np.isnan(scores).all(axis=1))
        if self.source.require_labels:
            self._refuse(~np.isfinite(scores).all(axis=1) & ~lacking, ids, problem)
        return pa.FixedSizeListArray.from_arrays(scores.ravel(), len(EMOTIONS)), lacking

    def _matrices(self, batch: pa.Table, modality: str) -> pa.Array:
        source = self.source
        if modality not in batch.column_names:
            return pack_matrices(np.zeros(len(batch)), np.zeros(0), np.zeros(0, np.float32))
        try:
            steps, widths, values = unpack_matrices(batch[modality])
        except pa.ArrowException:
            raise ValueError(
                f"{source.where}: the {modality} column holds {batch[modality].type}. Give each clip a "
                "matrix of shape (steps, width), or the path of a feature file, or ignore the column with "
                f"the columns option ({modality}=)."
            ) from None
        if not len(widths):
            return pack_matrices(steps, widths, values)

        width = self.widths.setdefault(modality, int(widths[0]))
        longest = int(steps.argmax())
        what = f"{source.where}: the {modality} of clip {batch['id'][longest].as_py()!r}"
        if (widths != width).any():
            step = int((widths != width).argmax())
            clip = batch["id"][int(np.searchsorted(np.cumsum(steps), step, side="right"))].as_py()
            raise ValueError(
                f"{source.where}: clip {clip!r} has {modality} rows of width {widths[step]}, and earlier "
                f"rows have width {width}. Use the same features for every clip, with one row for each step."
            )
        check_shape((steps[longest], width), what)

        finite = np.isfinite(values)
        if not finite.all():
            source.note(f"infinite {modality} values made NaN (missing)", np.isinf(values).sum())
            values = np.where(finite, values, np.float32("nan"))
        if self._row_per_word[modality] and "alignment" not in source.feature_set[modality]:
            words = np.array([len(text.split()) for text in batch["text"].to_pylist()])
            self._row_per_word[modality] = bool(((steps == words) | (steps == 0)).all())
        return pack_matrices(steps, widths, values)
