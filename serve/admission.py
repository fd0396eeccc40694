"""Admits requests so that the server's memory has a bound. Each stage limits what it holds.

1. A body is received into a temporary file, so a slow sender holds almost no memory.
2. Two threads parse bodies and load their images. Only one of them takes a large body.
3. The loaded images of all the requests that wait for the model share a budget of pixels.
"""

import asyncio
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, nullcontext
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, TypeVar, cast

from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect, Request

from .config import DEFAULT_MAX_QUEUE, MAX_IMAGES, GatewayConfig
from .errors import ApiError, as_api_error
from .inputs import MAX_BODY_BYTES, MAX_CHARACTERS, MAX_GENERATED

Result = TypeVar("Result")
Prepare = Callable[[bytes], tuple[Result, int]]
"""Turns a body into work for the engine, and counts the pixels and characters in that work."""

_UPLOAD_SECONDS = 120
_IN_MEMORY_BYTES = 2**20
_LARGE_BODY_BYTES = 16 * 2**20
_THREADS = 2
_MAX_LOADED = MAX_IMAGES - 1 + MAX_GENERATED
# On its way to the model, a pixel or a character takes up to 20 bytes, in several copies.
_PIXELS_PER_QUEUE_SLOT = 200_000


class Admission:
    def __init__(self, config: GatewayConfig) -> None:
        self._max_queue, self._pending = config.limits.max_queue, 0
        self._largest_request = _MAX_LOADED * config.models[0].prompting.max_pixels + MAX_CHARACTERS
        budget = _PIXELS_PER_QUEUE_SLOT * max(self._max_queue, DEFAULT_MAX_QUEUE)
        self._pixels = _PixelBudget(max(budget, self._largest_request))
        self._threads = ThreadPoolExecutor(_THREADS)
        self._writing, self._large_body = asyncio.Lock(), asyncio.Lock()

    @asynccontextmanager
    async def admit(self, request: Request, prepare: Prepare[Result]) -> AsyncIterator[Result]:
        """Receive and prepare a request. Its share of the budget is held until the block ends."""
        _check_size(int(request.headers.get("content-length", 0)))
        if self._pending >= self._max_queue:
            raise ApiError(
                429, f"the queue is full, with {self._max_queue} requests. Try again soon."
            )
        self._pending += 1
        body = UploadFile(cast(BinaryIO, SpooledTemporaryFile(_IN_MEMORY_BYTES)))  # noqa: SIM115
        held = 0
        try:
            size = await self._receive(request, body)
            async with self._large_body if size > _LARGE_BODY_BYTES else nullcontext():
                # The number of images is not known until the body is parsed.
                held = await self._pixels.take(self._largest_request)
                if await request.is_disconnected():
                    raise ClientDisconnect
                outcome = await asyncio.wrap_future(self._threads.submit(_run, prepare, body.file))
            if isinstance(outcome, ApiError):
                raise outcome
            work, pixels = outcome
            self._pixels.give_back(held - pixels)
            held = pixels
            yield work
        finally:
            self._pending -= 1
            self._pixels.give_back(held)
            await body.close()

    async def _receive(self, request: Request, body: UploadFile) -> int:
        """Write the body to its file, and return its size. Only waits for the client are timed."""
        size, seconds_left, now = 0, float(_UPLOAD_SECONDS), asyncio.get_running_loop().time
        try:
            async with aclosing(request.stream()) as chunks:
                while True:
                    deadline = now() + seconds_left
                    async with asyncio.timeout_at(deadline):
                        if not (chunk := await anext(chunks)):
                            return size
                    seconds_left = deadline - now()
                    _check_size(size := size + len(chunk))
                    # Uploads take turns, so that each pass of the event loop stays short.
                    async with self._writing if size > _IN_MEMORY_BYTES else nullcontext():
                        await body.write(chunk)
        except TimeoutError:
            raise ApiError(408, f"the upload took over {_UPLOAD_SECONDS} seconds") from None
        except OSError as error:
            raise ApiError(
                503,
                f"the server cannot store the upload: {error.strerror}. "
                "Free some space in its temporary folder, or set TMPDIR.",
            ) from error


class _PixelBudget:
    def __init__(self, pixels: int) -> None:
        self._free = pixels
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    async def take(self, pixels: int) -> int:
        async with self._queue:
            while self._free < pixels:
                self._freed.clear()
                await self._freed.wait()
            self._free -= pixels
        return pixels

    def give_back(self, pixels: int) -> None:
        self._free += pixels
        self._freed.set()


def _run(prepare: Prepare[Result], file: BinaryIO) -> tuple[Result, int] | ApiError:
    """An error is returned as a copy. Its traceback would keep the body until a full collection."""
    try:
        with file:
            file.seek(0)
            return prepare(file.read())
    except Exception as error:
        refusal = as_api_error(error)
        cause: BaseException | None = error
        while cause:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        return ApiError(refusal.status_code, refusal.detail, refusal.code)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise ApiError(413, f"the body is over {MAX_BODY_BYTES // 2**20} MiB")
