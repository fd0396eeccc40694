"""Reads the metadata that affects pixels, and removes the metadata that makes a decoder fail."""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from PIL import ExifTags, Image
from PIL.Image import Transpose

Info = dict[Any, Any]
"""Metadata under the names that `Image.info` uses."""

TIFF_SIGNATURE = re.compile(rb"II[*+]\0|MM\0[*+]")
# For each EXIF orientation: the turn that makes the image upright.
_TURNS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_MAX_PROFILE_BYTES = 2**24
_JPEG_SEGMENT = re.compile(rb"\xff+([^\xff])(..)", re.DOTALL)
# These segments say how the colours are coded.
_JPEG_CODING = re.compile(rb"\xe0..JFIF\0.{9}|\xee..Adobe.{7}", re.DOTALL)
_WEBP_PIXEL_CHUNKS = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF")
_WEBP_METADATA = {b"EXIF": "exif", b"ICCP": "icc_profile", b"XMP ": "xmp"}
_HEIF_METADATA_ITEM = re.compile(rb"(infe\x02.{7}|infe\x03.{9})(?:Exif|mime)", re.DOTALL)
# The size, the layout, the compression, the colours and the orientation.
_TIFF_PIXEL_TAGS = {
    *(256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 284, 292, 293, 317, 320),
    *(322, 323, 324, 325, 338, 339, 347, *range(512, 533), 34675),
}


def upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF or XMP orientation. `ImageOps.exif_transpose` fails on other, odd fields."""
    turn = None
    with suppress(Exception):  # Pillow has no one error for malformed metadata
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def is_animated_png(file: IO[bytes]) -> bool:
    file.seek(0)
    if file.read(8) == _PNG_SIGNATURE:
        for name, _ in _png_chunks(file):
            if name in (b"acTL", b"IDAT"):
                return name == b"acTL"
    return False


def split_metadata(file: IO[bytes]) -> tuple[bytes, Info] | None:
    """A copy of the file with only its pixels, and the metadata that may still be of use."""
    splitters: dict[bytes, Callable[[IO[bytes], Info], bytes]] = {
        rb"\xff\xd8": _split_jpeg,
        _PNG_SIGNATURE: _split_png,
        rb"RIFF....WEBP": _split_webp,
        rb"....ftyp(avi[fs]|hei[cxms]|m[is]f1)": _split_heif,
        TIFF_SIGNATURE.pattern: _split_tiff,
    }
    file.seek(0)
    start, info = file.read(12), Info()
    for signature, split in splitters.items():
        if re.match(signature, start, re.DOTALL):
            file.seek(0)
            with suppress(struct.error, OverflowError):
                return split(file, info), info
    return None


def _split_jpeg(file: IO[bytes], info: Info) -> bytes:
    content, position = file.read(), 2
    kept, profile = [content[:position]], []
    while (segment := _JPEG_SEGMENT.match(content, position)) and segment[1] != b"\xda":
        position = segment.start(2) + max(2, int.from_bytes(segment[2]))
        marker, body = segment[1][0], content[segment.end() : position]
        is_metadata = 0xE0 <= marker <= 0xEF or marker == 0xFE
        if not is_metadata or _JPEG_CODING.match(content, segment.start(1), position):
            kept.append(content[segment.start() : position])
        elif body.startswith(b"Exif\0\0"):
            info.setdefault("exif", body)
        elif body.startswith(b"http://ns.adobe.com/xap/"):
            info["xmp"] = body
        elif body.startswith(b"ICC_PROFILE\0"):
            profile.append(body)
    info["icc_profile"] = b"".join(part[14:] for part in sorted(profile))
    return b"".join([*kept, memoryview(content)[position:]])


def _png_chunks(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each chunk's name and length, with the file at the start of the chunk."""
    position, end = len(_PNG_SIGNATURE), file.seek(0, 2)
    while position + 8 <= end:
        file.seek(position)
        length, name = struct.unpack(">I4s", file.read(8))
        if not any(name):  # the zeros of an unfinished download
            return
        file.seek(position)
        yield name, min(length, end - position)
        position = end if name == b"IEND" else position + length + 12


def _split_png(file: IO[bytes], info: Info) -> bytes:
    kept = bytearray(_PNG_SIGNATURE)
    for name, length in _png_chunks(file):
        if name in _PNG_PIXEL_CHUNKS:
            kept += file.read(length + 12)
        elif name in (b"eXIf", b"iCCP", b"iTXt"):
            body = file.read(length + 8)[8:]
            if name == b"eXIf":
                info["exif"] = body
            elif name == b"iCCP":
                with suppress(zlib.error):
                    packed = body.partition(b"\0")[2][1:]
                    info["icc_profile"] = zlib.decompressobj().decompress(
                        packed, _MAX_PROFILE_BYTES
                    )
            elif body.startswith(b"XML:com.adobe.xmp\0"):
                info["xmp"] = body
    return bytes(kept)


def _split_webp(file: IO[bytes], info: Info) -> bytes:
    kept = bytearray(file.read(12))
    while len(header := file.read(8)) == 8 and any(header):
        name, length = struct.unpack("<4sI", header)
        body = file.read(length + length % 2)
        if name in _WEBP_PIXEL_CHUNKS:
            kept += header + body
        elif name in _WEBP_METADATA:
            info[_WEBP_METADATA[name]] = body[:length]
    struct.pack_into("<I", kept, 4, len(kept) - 8)
    return bytes(kept)


def _split_heif(file: IO[bytes], info: Info) -> bytes:
    """AVIF and HEIC. Decoders skip an item of an unknown type."""
    return _HEIF_METADATA_ITEM.sub(rb"\1skip", file.read())


def _split_tiff(file: IO[bytes], info: Info) -> bytes:
    content = bytearray(file.read())
    order, is_big = "<" if content[:2] == b"II" else ">", b"+" in content[2:4]
    pointer, counter = (struct.Struct(order + code) for code in ("QQ" if is_big else "IH"))
    (directory,) = pointer.unpack_from(content, pointer.size)
    (count,) = counter.unpack_from(content, directory)
    first, size = directory + counter.size, 4 + 2 * pointer.size
    end = first + count * size
    kept = [
        content[start : start + size]
        for start in range(first, end, size)
        if struct.unpack_from(order + "H", content, start)[0] in _TIFF_PIXEL_TAGS
    ]
    entries = b"".join([counter.pack(len(kept)), *kept, content[end : end + pointer.size]])
    content[directory : directory + len(entries)] = entries
    return bytes(content)
