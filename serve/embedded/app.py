"""The embedded engine's server: transformers behind FastAPI."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, NoReturn

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from sics.chat.protocol import Completion
from sics.scoring.runner import JudgeInput

from ..config import GatewayConfig
from ..errors import error_response
from ..gateway import CHAT_PATH, Gateway
from .protocol import ChatBody, completion_response, stream_events, to_request
from .scheduler import PendingRequest, Scheduler, ScoreRequest


def build_app(scheduler: Scheduler, config: GatewayConfig, api_key: str | None) -> Gateway:
    app = FastAPI(openapi_url=None)
    app.add_exception_handler(HTTPException, lambda _, error: error_response(error))

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.post(CHAT_PATH)
    async def chat(request: Request) -> Response:
        try:
            body = await asyncio.to_thread(ChatBody.model_validate_json, await request.body())
            question = await asyncio.to_thread(to_request, body)
            updates = _updates(scheduler, body.model, question, request.receive, body.stream)
            # Nothing is sent before the first token, so a stream can also get an error status.
            first = await anext(updates)
            if body.stream:
                chunks = stream_events(body, first, updates)
                return StreamingResponse(chunks, media_type="text/event-stream")
            async with aclosing(updates):
                return JSONResponse(completion_response(body, first))
        except Exception as error:
            return error_response(error)

    async def score(pair: JudgeInput, explain: bool, receive: Receive) -> Any:
        updates = _updates(scheduler, config.base_name, ScoreRequest(pair, explain), receive)
        async with aclosing(updates):
            return await anext(updates)

    return Gateway(app, config, api_key, score if config.models[0].kind == "lite" else None)


async def _updates(
    scheduler: Scheduler, model: str, request: object, receive: Receive, stream: bool = False
) -> AsyncGenerator[Any, None]:
    """Yield the verdict or the finished completion. A stream also gets each partial completion."""
    loop = asyncio.get_running_loop()
    updates: asyncio.Queue[object] = asyncio.Queue()

    def report(update: object) -> None:
        if not isinstance(update, Completion):
            loop.call_soon_threadsafe(updates.put_nowait, update)
        elif stream or update.finish_reason:
            loop.call_soon_threadsafe(updates.put_nowait, replace(update, tokens=update.tokens[:]))

    async def drop_on_disconnect() -> None:
        await receive()
        scheduler.drop(job)
        updates.put_nowait(ClientDisconnect())

    job = PendingRequest(model, request, report)
    scheduler.submit(job)
    watcher = asyncio.create_task(drop_on_disconnect())
    try:
        while not isinstance(update := await updates.get(), Exception):
            yield update
            if not isinstance(update, Completion) or update.finish_reason:
                return
            await asyncio.sleep(0)  # a backlog of tokens must not hide a disconnect
        raise update
    finally:
        update = None  # a raised error refers to this frame, and that cycle would keep the images
        watcher.cancel()
        scheduler.drop(job)


def end(status: int) -> NoReturn:
    """Exit now. Nothing needs saving, and a normal exit would wait for the current batch."""
    sys.stderr.flush()
    os._exit(status)


class _UvicornServer(uvicorn.Server):
    def handle_exit(self, sig: int, frame: object) -> NoReturn:
        end(128 + sig)


def run_app(app: Gateway, listener: socket.socket) -> None:
    config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none")
    _UvicornServer(config).run([listener])
