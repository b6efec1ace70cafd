"""One variant with one seed: trained at most once, and kept as a small record without its weights."""

import csv
import gc
import hashlib
import json
import shutil
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ..evaluation.robustness import followed_metric, measure_robustness
from ..evaluation.scoring import load_pipeline
from ..evaluation.training_clips import TrainingClips, without
from ..figures_spefe import PREDICTIONS, RESULTS, is_predictions, read_object
from ..hub_spefe import TRAINING_CLIPS
from ..output import write_json
from ..training.checkpoints import checkpoint_folders
from ..training.run import run_training
from ..training.settings import differences
from .variants import Variant

FORMAT_VERSION = 1
_REMEDY = "Choose another --output_dir, or pass --overwrite_output_dir to train such runs again."


def _flags(splits: Container[str], missing_input: bool) -> set[str]:
    """The flags that ask for these scores."""
    given = {"--do_predict": "test" in splits, "--missing_input": missing_input}
    return {flag for flag, is_given in given.items() if is_given}


@dataclass
class StudyRun:
    variant: Variant
    seed: int
    output: Path  # the study's folder
    data_hash: str
    splits: Mapping[str, Any]  # those to score
    missing_input: bool  # score them under LNLN's protocol too
    overwrite: bool

    @property
    def identity(self) -> dict[str, Any]:
        return self.variant.identity | {"seed": self.seed, "data": self.data_hash}

    @property
    def path(self) -> Path:
        return self.output / self.variant.name / f"seed-{self.seed}.json"

    @property
    def workplace(self) -> Path:
        """Named for the identity, so whatever is found in it belongs to this very run."""
        identity = dict(self.identity)
        if 0 < identity.get("frozen_share", 0) < 1:  # the inverse of `read_recipe`, which keeps stored names
            identity["frozen_layers"] = identity.pop("frozen_share")
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return self.path.with_suffix(f".unfinished-{digest[:12]}")

    def _workplaces(self) -> list[Path]:
        return list(self.path.parent.glob(f"{self.path.stem}.unfinished-*"))

    def finished(self) -> dict[str, Any] | None:
        """The record, or None if the run has to be trained. Raises if that would destroy a different run."""
        if self.path.exists() and (record := self._read()):
            return record
        stored, predictions = read_object(self.path), self.path.with_suffix(".csv")
        if stored and "identity" not in stored:
            raise FileExistsError(f"{self.path} is not a study's record. Move it.")
        if predictions.exists() and not is_predictions(predictions):
            raise FileExistsError(f"{predictions} is not a study's predictions. Move it.")
        for other in self._workplaces():
            if other != self.workplace and checkpoint_folders(other) and not self.overwrite:
                raise FileExistsError(f"{other} is an unfinished run with other settings or data. {_REMEDY}")
        return None

    def _read(self) -> dict[str, Any] | None:
        try:
            record = json.loads(self.path.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise FileExistsError(f"{self.path} was written by a later release. Upgrade spefe_hf.")
            changed = differences(record["identity"], self.identity)
            held = _flags(record["scores"], "missing_input" in record)
        except (ValueError, LookupError, TypeError):
            if self.overwrite:
                return None
            raise FileExistsError(f"{self.path} is damaged, or is not a study's record. {_REMEDY}") from None
        if changed and not self.overwrite:
            raise FileExistsError(
                f"{self.path} is a finished run that differs in {', '.join(changed)}. {_REMEDY}"
            )
        asked = _flags(self.splits, self.missing_input)
        if changed or held < asked:
            return None
        if not asked <= held:
            raise FileExistsError(
                f"{self.path} must be trained again for {' and '.join(asked - held)}, and would lose its "
                f"scores from {' and '.join(held - asked)}. Give both flags."
            )
        return record

    def complete(self, source: dict[str, Any]) -> dict[str, Any]:
        """The record, after training if need be. `source` holds the keywords that name the data."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Studies that share a folder share runs: the second waits for the first.
        with FileLock(self.path.with_name(f".{self.path.stem}.lock")):
            if (record := self.finished()) is None:
                record = self._train(source)
                for workplace in self._workplaces():
                    shutil.rmtree(workplace)
            elif (self.workplace / RESULTS).exists():  # stopped between the record and the clearing up
                shutil.rmtree(self.workplace)
        return record

    def _train(self, source: dict[str, Any]) -> dict[str, Any]:
        workplace = self.workplace
        results = workplace / RESULTS  # already there if the study was stopped just after the training
        if not results.exists() or not set(self.splits) <= json.loads(results.read_bytes()).keys():
            fixed: dict[str, Any] = {"seed": self.seed, "do_predict": "test" in self.splits}
            keywords = source | self.variant.keywords | fixed
            run_training(output_dir=workplace, overwrite_output_dir=True, **keywords)
            gc.collect()  # a Trainer refers to itself, and would hold its model through the next run
        record = json.loads(results.read_bytes())
        if record["data"]["sha256"] != self.data_hash:
            shutil.rmtree(workplace)
            raise ValueError("The data changed while the study ran. Restore it, or start the study anew.")

        # Scores in the data's order, which the hash vouches for, with None for a training clip. Without ids
        # or labels, a record can be published where the data cannot.
        seen = {name: np.zeros(len(split), dtype=bool) for name, split in self.splits.items()}
        if "training_clips_left_out" in record["data"]:
            known = TrainingClips.from_bytes((workplace / TRAINING_CLIPS).read_bytes(), workplace)
            seen = {name: known.find(split) for name, split in self.splits.items()}
        if name := next((name for name in seen if seen[name].all()), None):
            raise ValueError(f"Every {name} clip is also a training clip. Give that split other clips.")
        with (workplace / PREDICTIONS).open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        columns, scores = [column for column in rows[0] if column.startswith("score")], {}
        for name in self.splits:
            scored = (row for row in rows if row["split"] == name)
            clips = [None if is_seen else next(scored) for is_seen in seen[name]]
            scores[name] = [float(clip[column]) if clip else None for clip in clips for column in columns]
        record = {key: value for key, value in record.items() if key != "test" or "test" in self.splits}
        record |= {"format_version": FORMAT_VERSION, "identity": self.identity, "scores": scores}
        if self.missing_input:
            record["missing_input"] = self._score_missing_input(record["validation"], seen)
        shutil.copyfile(workplace / PREDICTIONS, self.path.with_suffix(".csv"))
        write_json(record, self.path)
        return record

    def _score_missing_input(self, metrics: Iterable[str], seen: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """For each split, the means over the ten rates. The variants of one seed lose the same tokens."""
        pipe, scored = load_pipeline(self.workplace), {}
        for name, split in self.splits.items():
            *rates, mean = measure_robustness(
                pipe, without(split, seen[name]), seed=self.seed, missing_only=True, progress=False
            )
            scored[name] = {key: mean[key] for key in (*metrics, "clips")}
            metric = followed_metric(mean)
            scored[name][f"{metric}_by_rate"] = [row[metric] for row in rates]
        return scored
