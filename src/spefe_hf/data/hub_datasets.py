"""A dataset on the Hub: which of its files are meant, and fetching only those."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fsspec.utils import glob_translate
from huggingface_hub import HfApi, metadata_load, snapshot_download

from .array_pickles import LABEL_FILES
from .download import download_failure
from .folders import choose_files, data_files, is_data_file
from .schema import Source
from .splits import SPLIT_NAMES, split_in_name

Files = dict[Path, str | None]  # each with its split


def download_hub_dataset(address: str, source: Source) -> tuple[Path, Files]:
    """The local folder and the data files of `owner/name`, or of a config, folder or file after a colon."""
    repo, _, part = address.partition(":")
    with _fetching(repo):
        names = _list_files(repo)
        card = _fetch(repo, [Path("README.md")]) / "README.md" if Path("README.md") in names else None
    configs = {config["config_name"]: config for config in _configs(card)}
    if not part and configs:
        defaults = [name for name, config in configs.items() if config.get("default") or name == "default"]
        part = next(iter(configs if len(configs) == 1 else defaults), "")

    if part in configs:
        files = _config_files(configs[part], names, source)
    elif Path(part) in names:
        files = {Path(part): None}
    elif (found := data_files(Path(part), names)) or not (part or configs):
        files = choose_files(found, Path(part), source)
    else:
        wrong = f"no config, folder or file {part!r}" if part else "several configs"
        choices = configs or sorted({name.parts[0] for name in names if is_data_file(name)})
        raise ValueError(f"{repo} has {wrong}. Write {repo}:NAME with one of {', '.join([*choices][:20])}.")

    # A table may name feature files, and a pickle may need the label file beside it.
    tables = any(file.suffix.lower() not in (".pkl", ".pickle", ".csd") for file in files)
    rivals = {name for config in configs.values() for name, _ in _matches(config, names)}
    features = [name for name in names if tables and name.suffix in (".npy", ".csv") and name not in rivals]
    with _fetching(repo):
        folder = _fetch(repo, [*files, *features, *(name for name in names if name.name in LABEL_FILES)])
    return folder, {folder / file: split for file, split in files.items()}


@contextmanager
def _fetching(repo: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's transport errors share no base class across its versions
        raise OSError(
            f"{repo!r} is not a path here, and fetching it as a Hub dataset failed: "
            f"{download_failure(error)}. Check the spelling, and for a private dataset run `hf auth login`."
        ) from error


def _fetch(repo: str, files: list[Path]) -> Path:
    patterns = [glob.escape(file.as_posix()) for file in files]
    return Path(snapshot_download(repo, repo_type="dataset", allow_patterns=patterns))


def _list_files(repo: str) -> list[Path]:
    """The repository's files or, where the Hub is out of reach, those that were fetched earlier."""
    try:
        return list(map(Path, HfApi().list_repo_files(repo, repo_type="dataset")))
    except Exception:
        with suppress(OSError):
            folder = Path(
                snapshot_download(repo, repo_type="dataset", local_files_only=True, allow_patterns=[])
            )
            return [file.relative_to(folder) for file in folder.rglob("*") if file.is_file()]
        raise


def _configs(card: Path | None) -> list[dict[str, Any]]:
    listed = (card and card.is_file() and metadata_load(card)) or {}
    return [
        config
        for config in listed.get("configs") or ()
        if isinstance(config, dict) and "config_name" in config
    ]


def _matches(config: dict[str, Any], names: list[Path]) -> Iterator[tuple[Path, str | None]]:
    """The files under a config's `data_files`, which is a pattern, several, or those for each split."""

    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    for entry in listed(config.get("data_files") or []):
        split, patterns = (
            (entry.get("split"), entry.get("path")) if isinstance(entry, dict) else (None, entry)
        )
        for pattern in listed(patterns):
            glob_pattern = (Path(config.get("data_dir") or "") / str(pattern)).as_posix()
            expression = glob_translate(glob_pattern)
            for name in sorted(names):
                if is_data_file(name) and re.match(expression, name.as_posix()):
                    yield name, split


def _config_files(config: dict[str, Any], names: list[Path], source: Source) -> Files:
    if not config.get("data_files"):
        folder = Path(config.get("data_dir") or "")
        return choose_files(data_files(folder, names), folder, source)
    files: Files = {}
    for name, split in _matches(config, names):
        if split is None or str(split).lower() in SPLIT_NAMES:
            files[name] = SPLIT_NAMES[split.lower()] if split else split_in_name(name.stem)
        else:
            source.note(f"files of the split {split!r} left unread")
    if not files:
        raise FileNotFoundError(
            f"{source.where}: the config {config['config_name']!r} has no data file for train, validation or "
            "test. Name a file, as in owner/name:FILE."
        )
    return files
