"""Parses a request's body and loads its images, within limits and alike for both engines."""

import asyncio
import binascii
import http.client
import urllib.request
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from PIL.Image import Image
from pydantic import BaseModel, InstanceOf, TypeAdapter
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from sics.errors import PairError
from sics.images.copies import copy_score
from sics.images.loading import data_url
from sics.references import Reference, as_reference, load_reference, references_in_order
from sics.vlm.families import family_of
from sics.vlm.subject_crop import load_cropper

from .config import MAX_IMAGES, GatewayConfig

MAX_BODY_BYTES = 64 * 2**20
MAX_GENERATED = 16
MAX_IMAGE_PIXELS = 64_000_000
_FETCH_TIMEOUT_SECONDS = 10
# `urlsplit` caches its recent arguments, whatever their size.
_MAX_ADDRESS_CHARACTERS = 2**16
MAX_CHARACTERS = 1_000_000
# Each value of a JSON body follows a separator, and takes far more memory than text.
_MAX_JSON_VALUES = 10_000
_JSON_SEPARATORS = b",[{"
_JSON_OBJECT = TypeAdapter(dict[str, Any])
_MAX_FILES = 2 * MAX_IMAGES + MAX_GENERATED
_IMAGE_FIELDS = ("reference", "generated")
_REPEATED_FIELDS = ("generated", "reference", "box", "mask", "name")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """Follow no redirect, because an allowed host could redirect to any other host."""


class RequestImageLoader:
    def __init__(self, config: GatewayConfig) -> None:
        self._limits = config.limits
        self._family = family_of(config.base_folder) if config.base_folder else None
        self._max_pixels = config.models[0].prompting.max_pixels
        self._crop = load_cropper(config.models[0].prompting)

    def decode_all(self, sources: Sequence[str | bytes | Reference]) -> list[Image]:
        if len(sources) > MAX_IMAGES:
            raise PairError(f"a request can have at most {MAX_IMAGES} images, not {len(sources)}")
        images = []
        for number, source in enumerate(sources, start=1):
            try:
                images.append(self.decode(source))
            except PairError as error:
                raise PairError(f"image {number} of {len(sources)}: {error}") from error
        return images

    def decode(self, source: str | bytes | Reference) -> Image:
        resolved = as_reference(source).map_images(self._resolve)
        return load_reference(resolved, self._max_pixels, MAX_IMAGE_PIXELS)

    def fit(self, images: Sequence[Image], marked: bool = False) -> list[Image]:
        """Crop a pair's images, and give them the model's size so that vLLM does not resize."""
        family, cropped = self._family, self._crop(images, marked)
        return [family.resize(image, self._max_pixels) for image in cropped] if family else cropped

    def rewrite(self, messages: list[dict[str, Any]]) -> tuple[int, float | None]:
        """Clean chat messages and load their images, in place.

        Returns the number of pixels, and the copy score of the last image against the others in
        its message, or else against all earlier ones.
        """
        parts = clean_messages(messages)
        decoded = self.decode_all([part["url"] for part in parts])
        contents = (m["content"] for m in messages if isinstance(m.get("content"), list))
        counts = [sum("image_url" in part for part in content) for content in contents]
        count = next(filter(None, reversed(counts)), 0)
        references = decoded[-count:-1] or decoded[:-1]
        copied = copy_score(references, decoded[-1]) if references else None
        images = self.fit(decoded)
        for part, image in zip(parts, images, strict=True):
            part["url"] = data_url(image, compress=False)
        return count_pixels(images), copied

    def _resolve(self, source: str | bytes) -> bytes | Path:
        if isinstance(source, bytes):
            return source
        try:
            if source.startswith("data:") and ";base64," in source:
                return binascii.a2b_base64(source.partition(";base64,")[2])
            if len(source) > _MAX_ADDRESS_CHARACTERS:
                raise PairError(
                    "it is too long for a path or an address. "
                    "Send each image as a base64 data: URL, which starts data:image/png;base64,"
                )
            if source.startswith(("http://", "https://")):
                return self._fetch(source)
            return self._locate(unquote(source[7:]) if source.startswith("file://") else source)
        except PairError:
            raise
        except (ValueError, OSError, RuntimeError, http.client.HTTPException) as error:
            raise PairError(f"cannot read the image {source[:60]!r}: {error!s:.200}") from error

    def _fetch(self, url: str) -> bytes:
        parts = urlsplit(url)
        allowed = any(host in self._limits.allowed_hosts for host in (parts.hostname, parts.netloc))
        if "@" in parts.netloc or not allowed:
            raise PairError(
                "send each image as a base64 data: URL. "
                "This server fetches nothing from a host unless --allow-host lists it."
            )
        opener = urllib.request.build_opener(_NoRedirects)
        with opener.open(url, timeout=_FETCH_TIMEOUT_SECONDS) as response:
            content: bytes = response.read(MAX_BODY_BYTES + 1)
        if len(content) > MAX_BODY_BYTES:
            raise ValueError(f"it is over {MAX_BODY_BYTES // 2**20} MiB")
        return content

    def _locate(self, name: str) -> Path:
        folders = self._limits.allowed_folders
        if not (folders and any(map((path := Path(name).resolve()).is_relative_to, folders))):
            raise PairError(
                "send each image as a base64 data: URL, or as a file upload (with @, in curl). "
                "This server reads no file outside the folders that --allow-folder lists."
            )
        if not path.is_file():
            raise PairError(f"{path} is not a file")
        return path


def count_pixels(images: Sequence[Image]) -> int:
    return sum(image.width * image.height for image in images)


def clean_messages(messages: object) -> list[dict[str, str]]:
    """Leave only text and images in chat messages, and return each image's `image_url` object.

    vLLM would also take video, audio and tensors, and trusts a part's `uuid` over its image.
    """
    if not (isinstance(messages, list) and all(isinstance(m, dict) for m in messages)):
        raise PairError("messages: must be a list of objects")
    images = []
    for message in messages:
        if not isinstance(content := message.get("content"), str | None):
            parts = content if isinstance(content, list) else [None]  # None is refused
            message["content"] = list(map(_clean_part, parts))
            images += [part["image_url"] for part in message["content"] if "image_url" in part]
    return images


def _clean_part(part: object) -> dict[str, Any]:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return {"type": "image_url", "image_url": {"url": url}}
    raise PairError("messages: content must be a string, or a list of text and image_url parts")


class ScoreBody(BaseModel, extra="forbid"):
    model: str | None = None
    reference: list[InstanceOf[Reference]] = []
    generated: str | bytes | list[str | bytes]
    explain: bool = False
    prompt: str | None = None
    rubric: str | None = None


def read_json(content: bytes) -> dict[str, Any]:
    if sum(map(content.count, _JSON_SEPARATORS)) > _MAX_JSON_VALUES:
        raise PairError(f"the body has over {_MAX_JSON_VALUES:,} commas and opening brackets")
    return _JSON_OBJECT.validate_json(content)


def read_score_body(headers: Headers, content: bytes) -> ScoreBody:
    is_form = headers.get("content-type", "").startswith("multipart/form-data")
    fields = asyncio.run(_read_form(headers, content)) if is_form else read_json(content)
    count_text({name: value for name, value in fields.items() if name not in _IMAGE_FIELDS})
    given = fields.get("reference") or []
    references = list(map(_read_reference, given if isinstance(given, list) else [given]))
    if isinstance(images := fields.get("generated"), list) and not 0 < len(images) <= MAX_GENERATED:
        raise PairError(f"generated: send 1 to {MAX_GENERATED} images, not {len(images)}")
    return ScoreBody.model_validate(fields | {"reference": references})


def _read_reference(value: object) -> Reference:
    if isinstance(value, dict):
        return Reference.from_fields(value)
    if not isinstance(value, str | bytes | Reference):
        raise PairError('reference: give each reference as an image, or an object with an "image"')
    return as_reference(value)


def count_text(fields: object, image_characters: int = 0) -> int:
    """The number of characters outside the images. Raises `PairError` if there are too many."""
    count = _characters(fields) - image_characters
    if count > MAX_CHARACTERS:
        raise PairError(f"the request has over {MAX_CHARACTERS:,} characters outside its images")
    return count


def _characters(value: object) -> int:
    match value:
        case dict():
            return _characters([*value, *value.values()])
        case list():
            return sum(map(_characters, value))
        case str() | bytes():
            return len(value)
    return len(str(value))


async def _read_form(headers: Headers, content: bytes) -> dict[str, Any]:
    async def stream() -> AsyncGenerator[bytes, None]:
        for start in range(0, len(content), 2**20):
            yield content[start : start + 2**20]

    try:
        form = await MultiPartParser(headers, stream(), max_files=_MAX_FILES).parse()
    except (MultiPartException, ValueError) as error:  # an older Starlette raises either
        raise PairError(f"the form cannot be read: {getattr(error, 'message', error)}") from error
    fields: dict[str, Any] = {}
    repeated: dict[str, list[str | bytes]] = {name: [] for name in _REPEATED_FIELDS}
    try:
        for name, part in form.multi_items():
            if name in fields:
                raise PairError(f"{name}: send it only once")
            value = part if isinstance(part, str) else await part.read()
            if name in repeated:
                repeated[name].append(value)
            else:
                fields[name] = value
    finally:
        await form.close()
    if generated := repeated.pop("generated"):
        fields["generated"] = generated if len(generated) > 1 else generated[0]
    return fields | {"reference": references_in_order(*repeated.values())}
