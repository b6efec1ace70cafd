"""Extracted clips, a file for each, which `spefe extract` and the loader both resume from."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..media.decoding import probe
from ..media.segments import FEATURE_SET, Segment
from ..media.transcripts import TRANSCRIPT_SUFFIXES, read_transcript
from ..output import writing
from .schema import MODALITIES, file_stamp

# Raise it when a recording would give other words or times. FEATURE_SET's versions cover the rows' values.
# With either, raise the cache's READING_VERSION too: the loader keeps datasets that were built from clips.
CLIP_VERSION = 2
MAX_SHARED_BYTES = 2 << 30  # a clip takes about 300 bytes a word
_ONE_WINDOW_SECONDS = 20


@dataclass(frozen=True)
class StoredClip:
    """The place of one recording's clip in a store, whether or not it has been extracted."""

    media: Path | None
    transcript: str | Path | None
    file: Path

    @classmethod
    def locate(cls, store: Path, folder: Path, written: str, text: str) -> "StoredClip":
        """For a table's `path` and `text` cells. Labels play no part, so correcting them costs nothing."""

        def resolve(cell: str) -> Path:
            return folder / os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111 (never raises)

        media = resolve(written) if written else None
        transcript = resolve(text) if text.lower().endswith(TRANSCRIPT_SUFFIXES) else None
        # Unlike Path.is_file, this never raises: a row with a forbidden or overlong name fails by itself.
        files = [file for file in (media, transcript) if file and os.path.isfile(file)]  # noqa: PTH113
        stamps = [[file.resolve(), file_stamp(file)[:2]] for file in files]
        key = hashlib.sha256(json.dumps([FEATURE_SET, written, text, stamps], default=str).encode())
        return cls(media, transcript or text or None, store / f"{key.hexdigest()[:32]}.safetensors")

    def is_current(self) -> bool:
        """Whether the file is whole, and holds what reading the recording today would give."""
        try:
            with safe_open(self.file, "numpy") as file:
                version = int(file.metadata().get("version", 1))
            return version == CLIP_VERSION or (version == 1 and self._version_1_holds())
        except (OSError, ValueError, SafetensorError):
            return False

    def _version_1_holds(self) -> bool:
        """Version 1 could invent or lose Whisper's words, keep a speaker's name, misplace words after a
        long pause, and miss a small face. A clip that is open to none of these stands."""
        if not (self.media and self.transcript):
            return False
        clip = self.read()
        words = [word for cue in read_transcript(self.transcript) for word in cue.words]
        faceless = clip["video"] is not None and np.isnan(clip["video"]).all()
        return (
            clip["text"].split() == words
            and not faceless
            and probe(self.media).seconds <= _ONE_WINDOW_SECONDS
        )

    def read(self) -> dict[str, Any]:
        """`text`, `audio` and `video`."""
        with safe_open(self.file, "numpy") as file:
            stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            return dict.fromkeys(MODALITIES) | stored | {"text": file.metadata()["text"]}

    def write(self, clip: Segment) -> None:
        """Whole or not at all, since another process may be reading the shared store."""
        arrays = {name: rows for name in MODALITIES if (rows := getattr(clip, name)) is not None}
        draft = self.file.with_suffix(f".{uuid.uuid4().hex[:8]}.partial")
        try:
            with writing(self.file.parent):
                self.file.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(save(arrays, {"text": clip.text, "version": str(CLIP_VERSION)}))
                draft.replace(self.file)
        finally:
            with suppress(OSError):
                draft.unlink()


def trim_store(store: Path, in_use: Iterable[StoredClip]) -> None:
    """Delete the clips that have gone unused the longest, until the shared store is within its bound."""
    kept = {clip.file for clip in in_use}
    for file in kept:
        with suppress(OSError):
            os.utime(file)
    stamps = {file: stamp for file in store.glob("*") if (stamp := file_stamp(file))}
    excess = sum(size for size, *_ in stamps.values()) - MAX_SHARED_BYTES
    for file in sorted(stamps.keys() - kept, key=lambda file: stamps[file][1]):
        if excess > 0:
            file.unlink(missing_ok=True)
            excess -= stamps[file][0]
