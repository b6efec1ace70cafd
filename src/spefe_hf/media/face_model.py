"""MediaPipe's face landmarker, run through LiteRT: a picture in, the blendshapes of each face out.

The `mediapipe` package would do the same, but it sends usage metrics. Its model file is a zip of three
networks (detector, landmarks, blendshapes), and the steps between them are written out here.
"""

import hashlib
import io
import json
import logging
import os
import threading
import urllib.request
import zipfile
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from huggingface_hub import cached_assets_path, is_offline_mode
from PIL import Image

from ..errors import ModelUnavailableError

logger = logging.getLogger(__name__)

MODEL_URL = (
    "https://storage.googleapis.com/mediapipe-models/face_landmarker/face_landmarker/float16/1/"
    "face_landmarker.task"
)
MODEL_SHA256 = "64184e229b263107bc2b804c6625db1341ff2bb731874b0bcc2fe6544e0bc9ff"
MAX_MODEL_BYTES = 8_000_000
MAX_FACES = 4

_FACTS = json.loads(Path(__file__).with_name("face_landmarker.json").read_bytes())
BLENDSHAPES = tuple(_FACTS["blendshape_names"])
_BLENDSHAPE_LANDMARKS = np.array(_FACTS["blendshape_input_landmarks"])
_UPPER_LIP, _LOWER_LIP, _FOREHEAD, _NOSE_BASE = 13, 14, 10, 2

_DETECTOR_SIDE, _CROP_SIDE = 128, 256
_MIN_VIEW_SIDE = 160  # in pixels. A face that needs a closer view has too few to show an expression.
# (896, 2) anchor centres in the detector's pixels: two in each cell of a fine grid, six in a coarse one.
_ANCHORS = np.concatenate(
    [
        np.repeat((np.mgrid[:cells, :cells][::-1].reshape(2, -1).T + 0.5) * _DETECTOR_SIDE / cells, count, 0)
        for cells, count in [(16, 2), (8, 6)]
    ]
)

_per_thread = threading.local()  # an interpreter holds its tensors, so threads cannot share one
_download_lock = threading.Lock()


class Face(NamedTuple):
    centre: complex  # points are complex numbers, x + iy in pixels, so that a turn is a product
    size: float
    mouth_opening: float  # the gap between the lips, in heights of the upper face
    blendshapes: np.ndarray  # (52,)


class Square(NamedTuple):
    """A square of the picture: its centre, and its top edge as a vector."""

    centre: complex
    edge: complex

    def crop(self, image: Image.Image, side: int) -> np.ndarray:
        step, corner = self.edge / side, self.centre - self.edge * (0.5 + 0.5j)
        matrix = (step.real, -step.imag, corner.real, step.imag, step.real, corner.imag)
        crop = image.transform((side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        return np.asarray(crop, np.float32)

    def to_picture(self, points: np.ndarray, side: int) -> np.ndarray:
        """(..., 2) pixels of the crop as complex points of the picture."""
        return self.centre + self.edge * ((points[..., 0] + 1j * points[..., 1]) / side - (0.5 + 0.5j))


def find_faces(image: Image.Image) -> list[Face]:
    """Those of about a twentieth of the picture's long side or more."""
    centre, (short, long) = complex(*image.size) / 2, sorted(image.size)
    squares = _detect(image, [Square(centre, long)])
    if not squares:
        # The detector misses faces under about a tenth of its view, so look again through closer views.
        views = _tile(image, min(short, long / 2))
        squares = _detect(image, views) if len(views) <= 12 else []
    squares = [_look_closer(image, square) if abs(square.edge) < long / 3 else square for square in squares]
    return [face for square in squares if (face := _measure(image, square))]


def search_small_faces(image: Image.Image) -> list[Face]:
    """Faces down to about a fiftieth of the picture's long side, in up to 180 views."""
    for side in (max(image.size) / 4, max(image.size) / 8):
        if side >= _MIN_VIEW_SIDE and (faces := _measure_small(image, _tile(image, side))):
            return faces
    return []


def follow_small_faces(image: Image.Image, earlier: list[Face]) -> list[Face]:
    """The faces at the places of those in an earlier picture, in one view for each."""
    return _measure_small(image, [Square(face.centre, 4 * face.size) for face in earlier])


def _measure_small(image: Image.Image, views: list[Square]) -> list[Face]:
    squares = [_look_closer(image, square) for square in _detect(image, views)]
    return [face for square in squares if (face := _measure(image, square))]


def _tile(image: Image.Image, side: float) -> list[Square]:
    """Overlapping views that cover the picture."""
    xs, ys = (np.linspace(side / 2, n - side / 2, max(1, round(1.5 * n / side))) for n in image.size)
    return [Square(complex(x, y), side) for x in xs for y in ys]


def _look_closer(image: Image.Image, square: Square) -> Square:
    """A small face gets a coarse box, and blendshapes would then depend on the framing."""
    closer = _detect(image, [Square(square.centre, 1.7 * abs(square.edge))])
    return min(closer, key=lambda other: abs(other.centre - square.centre), default=square)


def _detect(image: Image.Image, views: list[Square]) -> list[Square]:
    """The landmark model's crop for each face: its box, grown by half and turned to level the eyes."""
    found = []  # (score, centre, size, line between the eyes) for each anchor that fires
    for view in views:
        offsets, logits = _run("face_detector", view.crop(image, _DETECTOR_SIDE) / 127.5 - 1)
        hits = logits.ravel() > 0
        offsets, scores = offsets.reshape(-1, 8, 2)[hits], 1 / (1 + np.exp(-logits.ravel()[hits]))
        points = view.to_picture(offsets + _ANCHORS[hits, None], _DETECTOR_SIDE)
        sizes = offsets[:, 1].mean(1) * abs(view.edge) / _DETECTOR_SIDE
        found.append(np.stack([scores, points[:, 0], sizes, points[:, 3] - points[:, 2]], 1))
    boxes = np.concatenate(found)
    squares: list[Square] = []
    while len(boxes) and len(squares) < MAX_FACES:
        _, centre, size, _ = boxes[boxes[:, 0].real.argmax()]
        same = abs(boxes[:, 1] - centre) <= abs(size) / 2
        _, centre, size, eyes = np.average(boxes[same], 0, boxes[same, 0].real)
        squares.append(Square(centre, 1.5 * abs(size) * np.exp(1j * np.angle(eyes))))
        boxes = boxes[~same]
    return squares


def _measure(image: Image.Image, square: Square) -> Face | None:
    landmarks, presence, *_ = _run("face_landmarks_detector", square.crop(image, _CROP_SIDE) / 255)
    if presence.item() < 0:
        return None
    points = square.to_picture(landmarks.reshape(-1, 3), _CROP_SIDE)
    read = points[_BLENDSHAPE_LANDMARKS]
    (blendshapes,) = _run("face_blendshapes", np.stack([read.real, read.imag], 1).astype(np.float32))
    opening = abs(points[_UPPER_LIP] - points[_LOWER_LIP]) / abs(points[_FOREHEAD] - points[_NOSE_BASE])
    return Face(square.centre, abs(square.edge) / 1.5, opening, blendshapes.ravel())


def _run(name: str, inputs: np.ndarray) -> list[np.ndarray]:
    if not hasattr(_per_thread, name):
        interpreter = Interpreter(model_content=_load_networks()[name], num_threads=1)
        interpreter.allocate_tensors()
        outputs = [detail["index"] for detail in interpreter.get_output_details()]
        setattr(_per_thread, name, (interpreter, interpreter.get_input_details()[0]["index"], outputs))
    interpreter, index, outputs = getattr(_per_thread, name)
    interpreter.set_tensor(index, inputs[None])
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in outputs]


@cache
def _load_networks() -> dict[str, bytes]:
    try:
        with _download_lock:
            content = read_model_file()
    except OSError as error:  # a full disk or a lack of permission, too, is no fault of the recording
        raise ModelUnavailableError(str(error)) from error
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {Path(name).stem: archive.read(name) for name in archive.namelist()}


def read_model_file() -> bytes:
    """The model from SPEFE_FACE_MODEL, or else from the cache, downloaded once. The hash must always match:
    another model would give other features under the same feature set."""
    remedy = f"Download {MODEL_URL} and set SPEFE_FACE_MODEL to its path."
    if chosen := os.environ.get("SPEFE_FACE_MODEL"):
        if content := _read_verified(Path(chosen).expanduser()):
            return content
        raise ModelUnavailableError(
            f"SPEFE_FACE_MODEL is {chosen}, which is missing or is not the face model. {remedy}"
        )
    cached = cached_assets_path("spefe_hf") / "face_landmarker.task"
    if content := _read_verified(cached):
        return content
    if is_offline_mode():
        raise ModelUnavailableError(f"The face model is not cached, and HF_HUB_OFFLINE is set. {remedy}")
    logger.info("Downloading the face model (4 MB) to %s", cached)
    try:
        with urllib.request.urlopen(MODEL_URL, timeout=30) as response:
            content = response.read(MAX_MODEL_BYTES)
    except (OSError, HTTPException) as error:
        raise ModelUnavailableError(f"The face model could not be downloaded ({error}). {remedy}") from error
    if hashlib.sha256(content).hexdigest() != MODEL_SHA256:
        raise ModelUnavailableError(f"The face model's download has the wrong SHA-256. {remedy}")
    try:
        cached.write_bytes(content)  # a torn write fails the hash, and is downloaded again
    except OSError as error:
        raise ModelUnavailableError(f"Cannot write {cached} ({error.strerror}). {remedy}") from error
    return content


def _read_verified(path: Path) -> bytes | None:
    if not path.is_file() or path.stat().st_size > MAX_MODEL_BYTES:
        return None
    content = path.read_bytes()
    return content if hashlib.sha256(content).hexdigest() == MODEL_SHA256 else None
