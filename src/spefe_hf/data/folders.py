"""Which of a folder's files are the dataset, by their names alone."""

import re
from collections.abc import Iterable
from pathlib import Path

from .schema import Source
from .splits import split_in_name

DATA_SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".xlsx", ".pkl", ".pickle", ".csd")
_USUAL_SUBFOLDERS = ("data", "Processed")  # the Hub's layout, and MMSA's


def is_data_file(file: Path) -> bool:
    return file.suffix.lower() in DATA_SUFFIXES and not file.name.startswith((".", "~$"))


def data_files(folder: Path, listing: Iterable[Path] | None = None) -> dict[Path, str | None]:
    """Data files in a folder, its usual subfolders and those named for a split, each with its split.

    Args:
        listing: every file under the folder, if it is not on this machine.
    """
    tops = [folder, *(folder / name for name in _USUAL_SUBFOLDERS)]
    if listing is None:
        listing = [entry for top in tops if top.is_dir() for entry in top.iterdir()]
        listing += [
            file for sub in listing if split_in_name(sub.name) and sub.is_dir() for file in sub.iterdir()
        ]
    found = {}
    for file in sorted(filter(is_data_file, listing)):
        if file.parent in tops:
            found[file] = split_in_name(file.stem)
        # A CSV in a split's folder is likely one clip's features.
        elif (
            file.suffix.lower() == ".parquet"
            and file.parent.parent in tops
            and split_in_name(file.parent.name)
        ):
            found[file] = split_in_name(file.parent.name)
    # A workbook beside other data is where that data came from, or someone's notes.
    return {file: split for file, split in found.items() if file.suffix.lower() != ".xlsx"} or found


def choose_files(files: dict[Path, str | None], folder: Path, source: Source) -> dict[Path, str | None]:
    """Those of `data_files` that make one dataset, or an error if that would be a guess."""
    if sequences := [file for file in files if file.suffix.lower() == ".csd"]:
        return dict.fromkeys(sequences)
    if any(files.values()):
        named = {file: split for file, split in files.items() if split}
        source.note("data files left unread because their name has no split", len(files) - len(named))
        files = dict(named)
    if not files:
        raise FileNotFoundError(
            f"{source.where} holds no data file ({', '.join(DATA_SUFFIXES)}). Give the file itself."
        )
    # Several files of one split must be numbered shards: train.csv and train_old.csv are not.
    series = {(split, re.sub(r"\d+", "", file.name)) for file, split in files.items()}
    if len(series) > len(set(files.values())) or (len(files) > 1 and None in files.values()):
        listed = ", ".join(file.relative_to(folder).as_posix() for file in list(files)[:8])
        raise ValueError(
            f"{source.where} holds several data files ({listed}). Give one of them (on the Hub, as "
            "owner/name:FILE), or keep one file for each split, named train, validation and test."
        )
    return files
