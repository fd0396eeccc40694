"""The face check: where the subject is a person, another face limits the score.

It compares two pictures, and is not for identifying people.
"""

import bz2
import hashlib
import os
import threading
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from sics.errors import PairError
from sics.io.hub import ModelFiles
from sics.lite.checks import BoxedSubject, CheckResult
from sics.lite.text_tower import TextTower, has_text_tower
from sics.runtime.batches import BatchCache
from sics.runtime.extras import install_command

_PEOPLE = (
    *("a person", "people", "a man", "a woman", "a child", "a baby", "an old man", "an old woman"),
    *("a man's face", "a woman's face", "a smiling man", "a smiling woman", "a man standing"),
    *("a woman standing", "a man in a suit", "a woman in a dress", "a person in uniform"),
    *("a man wearing sunglasses", "a woman wearing sunglasses", "a person wearing glasses"),
    *("a person wearing a hat", "an athlete", "a person at work"),
)
_OTHER_SUBJECTS = (
    *("a dog", "a cat", "an animal", "a dog and its owner", "a person holding a pet"),
    *("a backpack", "a person wearing a backpack", "a handbag", "headphones", "a shoe"),
    *("a piece of clothing", "a doll", "a figurine", "an action figure", "a statue", "a mannequin"),
    *("a cartoon character", "an anime character", "a 3d animated character", "a plush toy"),
    *("a toy", "a robot", "a bottle", "a can", "a mug", "a jar", "a book cover", "a logo"),
    *("a vehicle", "food", "a plant", "furniture", "a building", "an object", "a product"),
    *("product packaging", "packaging with a face printed on it", "sunglasses", "glasses", "a hat"),
    *(
        f"a {thing} with a picture of a {person} on it"
        for thing in ("food package", "jar", "can", "mug", "book")
        for person in ("man", "woman")
    ),
)
_PERSON_BIAS = 0.01
"""The crop of a standing person is mostly clothes, and wins only narrowly without this."""

MODELS_VARIABLE = "SICS_FACE_MODELS"
_SOURCE = "https://github.com/davisking/dlib-models/raw/fd81b6308a6a73d4ce08859eb2f4b628a21e27a2"
_LANDMARKS = "shape_predictor_5_face_landmarks.dat"
_RECOGNISER = "dlib_face_recognition_resnet_model_v1.dat"
_SHA256 = {
    _LANDMARKS: "c4b1e9804792707d3a405c2c16a80a20269e6675021f64a41d30fffafbc41888",
    _RECOGNISER: "55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30",
}

# Scale, and rotation in degrees. The detector finds faces from 80 pixels wide, tilted by up to 30°.
_VIEWS = ((1, 0), (2, 0), (1, 45), (1, -45))
_BORDER = 32
"""Pixels added around a view, so that a face that fills the image is found."""
_DOUBTFUL, _SURE = -0.4, 0.25
"""Levels of the detector's confidence."""
_BOX_MARGIN = 0.25
_CACHED_REFERENCES = 1024

# Distances between descriptors. dlib's usual threshold of 0.6 passes too many look-alikes.
_CLOSE_FACE, _ANOTHER_FACE = 0.45, 0.5
_CEILINGS = {0.4: 1.0, _ANOTHER_FACE: 0.6, 0.6: 0.35, 0.9: 0.1}
_NO_FACE = CheckResult(
    0.3, "No usable face was found in the image, so the person cannot be confirmed."
)
_NOT_COMPARED = CheckResult(1.0, "No face was compared, because no reference shows a usable one.")


def person_prompts(encoder: ModelFiles) -> np.ndarray | None:
    """SigLIP's unit text embeddings for `shows_person`.

    The shape is (2, prompts, width): people, then other subjects. The shorter list is repeated.
    Returns None if the model has no text tower or no tokenizer.
    """
    if not has_text_tower(encoder):
        return None
    tower = TextTower(encoder, "fp32")
    groups = [
        np.array([tower(f"a photo of {subject}.") for subject in subjects])
        for subjects in (_PEOPLE, _OTHER_SUBJECTS)
    ]
    shape = max(group.shape for group in groups)
    return np.stack([np.resize(group, shape) for group in groups])


def shows_person(embedding: np.ndarray, prompts: np.ndarray) -> bool:
    """Whether a subject is a real person, from the unit SigLIP embedding of its crop.

    It needs no face model, so that a portrait can be refused where that model is missing.
    """
    person, other = (prompts @ embedding).max(axis=1)
    return bool(person + _PERSON_BIAS > other)


class _Face(NamedTuple):
    centre: np.ndarray
    width: float
    confidence: float
    descriptor: np.ndarray


class _FaceModels:
    def __init__(self, folder: Path) -> None:
        try:
            import dlib
        except ImportError as error:
            raise _unavailable(f"dlib cannot be imported ({error})") from error
        with TemporaryDirectory() as scratch:  # dlib reads only files
            for name in _SHA256:
                Path(scratch, name).write_bytes(_read_model(folder, name))
            self._landmarks = dlib.shape_predictor(str(Path(scratch, _LANDMARKS)))
            self._recogniser = dlib.face_recognition_model_v1(str(Path(scratch, _RECOGNISER)))
        self._detector = dlib.get_frontal_face_detector()

    def find(self, image: Image.Image, scale: int, angle: int) -> list[_Face]:
        """The faces in one view of the image. Positions are in the image's own pixels."""
        view = image.resize((scale * image.width, scale * image.height), Image.Resampling.BICUBIC)
        view = ImageOps.expand(view.rotate(angle, Image.Resampling.BICUBIC, expand=True), _BORDER)
        pixels, grey = np.array(view), np.array(view.convert("L"))
        cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        to_image = np.array([[cos, -sin], [sin, cos]]) / scale
        faces = []
        with _LOCK:
            boxes, confidences, _ = self._detector.run(grey, 0, _DOUBTFUL)
            for box, confidence in zip(boxes, confidences, strict=True):
                shape = self._landmarks(pixels, box)
                descriptor = np.array(self._recogniser.compute_face_descriptor(pixels, shape))
                offset = (box.center().x - view.width / 2, box.center().y - view.height / 2)
                centre = to_image @ offset + np.divide(image.size, 2)
                faces.append(_Face(centre, box.width() / scale, confidence, descriptor))
        return faces


# dlib's detector and network keep their working memory in themselves.
_LOCK = threading.Lock()
_load_models = cache(_FaceModels)


def _read_model(folder: Path, name: str) -> bytes:
    path = folder / name if (folder / name).is_file() else folder / f"{name}.bz2"
    try:
        content = path.read_bytes()
        content = bz2.decompress(content) if path.suffix == ".bz2" else content
    except FileNotFoundError as error:
        raise _unavailable(f"{folder} has no {name} or {path.name}") from error
    except (OSError, ValueError) as error:
        raise _unavailable(f"{path} cannot be read ({error})") from error
    if hashlib.sha256(content).hexdigest() != _SHA256[name]:
        raise _unavailable(f"{path} is not the published model (its SHA-256 differs)")
    return content


def _unavailable(problem: str) -> PairError:
    first, second = (f"{_SOURCE}/{name}.bz2" for name in _SHA256)
    return PairError(
        f"the reference shows a person, and faces cannot be compared: {problem}. "
        f"This needs the 'faces' extra: {install_command('sics-judge[faces]')}. "
        f"It also needs {MODELS_VARIABLE} set to a folder with the files {first} and {second}"
    )


def _face_models() -> _FaceModels:
    if not (folder := os.environ.get(MODELS_VARIABLE)):
        raise _unavailable(f"{MODELS_VARIABLE} is not set")
    with _LOCK:
        return _load_models(Path(folder).expanduser())


class FaceCheck:
    """Call it only where `shows_person` holds. Without dlib or its models, it raises PairError."""

    def __init__(self) -> None:
        self._references: BatchCache[np.ndarray | None] = BatchCache(_CACHED_REFERENCES)

    def __call__(self, references: Sequence[BoxedSubject], generated: BoxedSubject) -> CheckResult:
        models = _face_models()
        found = (
            self._references.find((r.fingerprint, *r.box), partial(_subjects_face, models, r))
            for r in references
        )
        if not (known := [descriptor for descriptor in found if descriptor is not None]):
            return _NOT_COMPARED
        best = None
        for scale, angle in _VIEWS:
            for face in models.find(generated.image, scale, angle):
                finding = _compare(float(np.linalg.norm(known - face.descriptor, axis=1).min()))
                # A doubtful detection is often no face at all, so it counts only if it is alike.
                if face.confidence >= _SURE or finding.ceiling > _NO_FACE.ceiling:
                    best = max(best or finding, finding)
            if best and best.ceiling == 1:
                break
        return best or _NO_FACE


def _subjects_face(models: _FaceModels, reference: BoxedSubject) -> np.ndarray | None:
    """The descriptor of the largest face in the box, or else of the largest at its edge."""
    low, high = np.reshape(reference.box, (2, 2))
    faces: list[_Face] = []
    for scale, angle in _VIEWS:
        faces += [f for f in models.find(reference.image, scale, angle) if f.confidence >= _SURE]
        if inside := _centred_in(faces, low, high):
            break
    # The box of a standing person often leaves out the head.
    margin = _BOX_MARGIN * (high - low)
    near = inside or _centred_in(faces, low - margin, high + margin)
    return max(near, key=lambda face: face.width).descriptor if near else None


def _centred_in(faces: Sequence[_Face], low: np.ndarray, high: np.ndarray) -> list[_Face]:
    return [face for face in faces if np.all((low <= face.centre) & (face.centre <= high))]


def _compare(distance: float) -> CheckResult:
    ceiling = float(np.interp(distance, list(_CEILINGS), list(_CEILINGS.values())))
    if distance > _ANOTHER_FACE:
        return CheckResult(ceiling, "The image shows another face than the reference's.")
    if distance > _CLOSE_FACE:
        return CheckResult(ceiling, "The face resembles the reference's, but not closely.")
    return CheckResult(ceiling, "The face matches the reference's.")
