"""Tables and `datasets` objects as batches of clips, with their feature files read."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from .feature_files import FeatureFiles
from .labels import check_scale
from .schema import BATCH_CLIPS, MODALITIES, Batches, Source, batch_clips, source_info
from .splits import SPLIT_NAMES
from .table_files import Cells, Chunk, numbered
from .tables import Table, open_table


def read_table_files(files: Mapping[Path, str | None], source: Source) -> Batches:
    """Read tables, each with the split that its place in a folder gives it, or None."""
    features = {modality: FeatureFiles(modality, source) for modality in MODALITIES}
    for path, split in files.items():
        columns = {"split": "", **source.columns} if split else source.columns
        table = open_table(path, columns, require_labels=source.require_labels)
        source.format = table.cells.format
        written_as = table.cells.description.pop("part", None)  # a converted file knows its split
        split = split or SPLIT_NAMES.get(str(written_as))
        prefix = f"{path.stem}-" if len(files) > 1 else ""
        yield from _read(table, split, prefix, path.parent, features, source)


def read_datasets(splits: Mapping[str, Dataset] | Dataset, source: Source) -> Batches:
    """Read a `DatasetDict` or a lone `Dataset`. Paths in it are relative to the working directory."""
    features = {modality: FeatureFiles(modality, source) for modality in MODALITIES}
    parts = {None: splits} if isinstance(splits, Dataset) else splits
    for name, dataset in parts.items():
        split = SPLIT_NAMES.get(str(name).lower())
        if name is not None and split is None:
            raise ValueError(f"{source.where} has a split {name!r}. Rename it train, validation or test.")

        def chunks(wanted: list[str], dataset: Dataset = dataset) -> Iterator[Chunk]:
            return numbered(dataset.with_format("arrow", columns=wanted).iter(BATCH_CLIPS), wanted)

        where = f"{source.where} ({name})" if name else source.where
        cells = Cells(
            where,
            source.format,
            dataset.column_names,
            chunks,
            "row",
            source_info(dataset),
            {},
            dataset.features,
        )
        columns = {"split": "", **source.columns} if split else source.columns
        table = Table(cells, columns, require_labels=source.require_labels)
        yield from _read(table, split, f"{name}-" if name else "", Path(), features, source)


def _read(
    table: Table,
    split: str | None,
    id_prefix: str,
    folder: Path,
    features: Mapping[str, FeatureFiles],
    source: Source,
) -> Batches:
    source.inherit(table.cells.description)
    for name, classes in table.classes.items():
        source.classes.setdefault(name, set()).update(classes)
    media = _lists_media(table, folder, source)
    if media and source.extract:
        yield from _with_media(table, split, id_prefix, folder, source)
    else:
        for chunk in table.chunks(id_prefix):
            source.note(
                "clips whose media files were not opened (training extracts them)", media * len(chunk)
            )
            for named, part in _by_split(chunk, split):
                yield from _with_feature_files(named, part, table, folder, features)
    source.note_all(table.notes)


def _by_split(chunk: pa.Table, split: str | None) -> list[tuple[str | None, pa.Table]]:
    if "split" not in chunk.column_names:
        return [(split, chunk)]
    names = chunk["split"]
    return [(name, chunk.filter(pc.equal(names, name))) for name in pc.unique(names).to_pylist()]


def _lists_media(table: Table, folder: Path, source: Source) -> bool:
    """Whether the clips are video or audio files: in a `path` column, or in MMSA's `Raw` folder."""
    if any(modality in table.columns for modality in MODALITIES):
        if "text" not in table.columns:
            raise ValueError(
                f"{table.cells.where} has features and no text. Add a text column, or extract the files in "
                "its path column with the columns option (audio= and video=)."
            )
        return False
    if "path" in table.columns:
        return True
    if "path" in source.columns or not {"video_id", "clip_id"} <= table.columns.keys():
        return False
    source.depends_on(folder / "Raw")
    return any(folder.glob("Raw/*/*.mp4"))


def _with_media(table: Table, split: str | None, id_prefix: str, folder: Path, source: Source) -> Batches:
    try:
        from .media_tables import read_media_table
    except ModuleNotFoundError as error:
        raise ValueError(
            f'{table.cells.where} lists media files, which need the media extra: pip install ".[media]" '
            f"({error}). To read its text alone, use the columns option (path=)."
        ) from error
    if source.require_labels and split is None and (chunks := list(table.chunks())):  # before hours of work
        clips = pa.concat_tables(chunks)
        for name in (name for name in table.targets if clips[name].type == pa.float64()):
            check_scale(clips, name, source.label_range, table.cells.where)
    return read_media_table(table, split, id_prefix, folder, source)


def _with_feature_files(
    split: str | None, chunk: pa.Table, table: Table, folder: Path, features: Mapping[str, FeatureFiles]
) -> Batches:
    """Replace paths in the `audio` and `video` columns with what the files hold."""
    present = [modality for modality in MODALITIES if modality in chunk.column_names]
    by_path = [m for m in present if chunk[m].type in (pa.string(), pa.large_string(), pa.string_view())]
    if not by_path:
        yield split, chunk
        return

    def load(row: dict) -> dict:
        for modality in by_path:
            written = (row[modality] or "").strip()
            path = folder / Path(written.replace("\\", "/")).expanduser()
            if written and not path.is_file():
                raise FileNotFoundError(
                    f"{table.cells.where}: the {modality} of clip {row['id']!r} is {written[:200]!r}, and "
                    "there is no such file. Give the path of a feature file from the table's folder, or "
                    "leave the cell blank. If the column holds no paths, ignore it with the columns option "
                    f"({modality}=)."
                )
            row[modality] = features[modality].read(path) if written else None
        return dict.fromkeys(MODALITIES) | row

    yield from batch_clips(split, map(load, chunk.to_pylist()), table.cells.where)
