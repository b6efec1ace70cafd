"""The speaker's face over a run of words."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..alignment import average_over_intervals
from .decoding import Picture, iter_pictures
from .face_model import BLENDSHAPES, Face, find_faces, follow_small_faces, search_small_faces

PICTURE_RATE = 15  # a second, which gives the average word four pictures
SEARCH_SECONDS = 1.0  # between searches for small faces, each of which costs about a second's other pictures
SEARCH_SIDE = 2560

Track = dict[int, Face]  # one person's face in each picture that shows it


class SpeakerReader:
    """Reads through a video once, and looks only at the pictures that words fall on."""

    def __init__(self, path: Path) -> None:
        self._pictures = iter_pictures(path, PICTURE_RATE)
        self._current = next(self._pictures, None)
        self._small: list[Face] = []  # where small faces were last seen
        self._next_search = -np.inf

    def read(self, word_intervals: np.ndarray) -> np.ndarray:
        """(words, 52) blendshapes, with NaN rows where no face shows. Calls must come in order of time."""
        intervals, faces, small = [], [], []
        starts, ends = word_intervals.T
        while (picture := self._current) and picture.start <= ends.max():
            if ((starts < picture.end) & (picture.start <= ends)).any():
                intervals.append((picture.start, picture.end))
                faces.append(find_faces(picture.image()))
                small.append([] if faces[-1] else self._find_small_faces(picture))
            if picture.end > ends.max():
                break  # the next word may fall on this picture too
            self._current = next(self._pictures, None)
        # A small face may be a poster's or a passer-by's, so it only serves words that have no other.
        rows, spare = (_speaker_rows(found, intervals, word_intervals) for found in (faces, small))
        return np.where(np.isnan(rows), spare, rows)

    def close(self) -> None:
        self._pictures.close()

    def _find_small_faces(self, picture: Picture) -> list[Face]:
        faces = follow_small_faces(picture.image(SEARCH_SIDE), self._small) if self._small else []
        if not faces and picture.start >= self._next_search:
            faces = self._small = search_small_faces(picture.image(SEARCH_SIDE))
            self._next_search = picture.start + SEARCH_SECONDS
        self._small = faces or self._small
        return faces


def _speaker_rows(
    pictures: Sequence[Sequence[Face]], intervals: Sequence[tuple[float, float]], word_intervals: np.ndarray
) -> np.ndarray:
    speaker = choose_speaker(pictures)
    if not speaker:
        return np.full((len(word_intervals), len(BLENDSHAPES)), np.nan, np.float32)
    seen = sorted(speaker)
    frames = np.stack([speaker[k].blendshapes for k in seen])
    return average_over_intervals(frames, np.array(intervals)[seen], word_intervals)


def choose_speaker(pictures: Sequence[Sequence[Face]]) -> Track:
    """The face whose lips move most. After a cut to another shot, the one whose lips move most there."""
    speaker: Track = {}
    for track in sorted(_follow_faces(pictures), key=_lip_movement, reverse=True):
        if speaker.keys().isdisjoint(track):
            speaker |= track
    return speaker


def _follow_faces(pictures: Sequence[Sequence[Face]]) -> list[Track]:
    tracks: list[Track] = []
    for index, faces in enumerate(pictures):
        for face in faces:
            distances = [
                np.inf if index in track else abs(next(reversed(track.values())).centre - face.centre)
                for track in tracks
            ]
            if min(distances, default=np.inf) < face.size / 2:
                tracks[int(np.argmin(distances))][index] = face
            else:
                tracks.append({index: face})
    return tracks


def _lip_movement(track: Track) -> float:
    return float(abs(np.diff([face.mouth_opening for face in track.values()])).sum())
