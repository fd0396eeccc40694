"""The gateway before either engine. It checks the key and limits, loads images and adds routes."""

import asyncio
import json
import os
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from typing import NamedTuple

from PIL.Image import Image, radial_gradient
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sics.chat.prompts import check_references, fewest_references
from sics.chat.protocol import ChatRequest, Completion, read_completion, request_body
from sics.errors import PairError, attempt
from sics.images.copies import COPY_THRESHOLD, copy_score
from sics.images.loading import data_url
from sics.judges.conversation import advance, converse
from sics.records import Verdict
from sics.references import all_cut, uncut
from sics.rubric import Prompting
from sics.runtime.origins import foreign_header
from sics.scoring.runner import JudgeInput, signed
from sics.subjects import check_names, join_subjects, split_by_subject

from .admission import Admission
from .config import GatewayConfig, ServedModel
from .errors import ApiError, error_response
from .inputs import (
    RequestImageLoader,
    clean_messages,
    count_pixels,
    count_text,
    read_json,
    read_score_body,
)

CHAT_PATH = "/v1/chat/completions"
DirectScore = Callable[[JudgeInput, bool, Receive], Awaitable[Verdict]]

_PUBLIC_PATHS = ("/", "/health")
# vLLM's other routes would bypass the limits.
_METHODS = {
    **dict.fromkeys([*_PUBLIC_PATHS, "/v1/models", "/metrics"], ("GET", "HEAD")),
    **dict.fromkeys(["/v1/score", CHAT_PATH, f"{CHAT_PATH}/render"], ("POST",)),
}
# vLLM ignores the first silently, and the second has corrupted other requests' answers.
_UNSUPPORTED = ("guided_choice", "logprob_token_ids")
_PAGE_POLICY = "default-src 'unsafe-inline'; img-src blob: data:; connect-src 'self'"


Subjects = dict[str | None, JudgeInput]
"""One generated image, paired with each named subject's references."""


async def _wait_forever() -> Message:
    return await asyncio.Future()


def _encode(body: object) -> bytes:
    return json.dumps(body).encode()


def _reporting(copied: float | None, send: Send) -> Send:
    """Add the copy score to a completion, or to the first chunk of a stream."""
    if copied is None:
        return send
    fields = _encode({"copy_score": copied, "is_copy": copied > COPY_THRESHOLD})[:-1] + b", "
    is_due = False

    async def send_with_fields(message: Message) -> None:
        nonlocal is_due
        if message.get("status") == 200:
            is_due, headers = True, MutableHeaders(scope=message)
            if length := headers.get("content-length"):
                headers["content-length"] = str(int(length) + len(fields) - 1)
        elif is_due and b"{" in message.get("body", b""):
            is_due, message["body"] = False, message["body"].replace(b"{", fields, 1)
        await send(message)

    return send_with_fields


@dataclass(frozen=True)
class EngineClient:
    """Calls the engine behind the gateway, which is an ASGI app in the same process."""

    app: ASGIApp
    scope: Scope
    """The scope of the client's request that these calls serve."""
    hang_up: Receive = _wait_forever
    """Returns when that client disconnects, which makes the engine cancel its work."""

    async def post(self, path: str, content: bytes, send: Send) -> None:
        length = b"%d" % len(content)
        headers = [(b"content-type", b"application/json"), (b"content-length", length)]
        route = {"method": "POST", "path": path, "raw_path": path.encode(), "query_string": b""}
        unsent: list[Message] = [{"type": "http.request", "body": content}]

        async def receive() -> Message:
            return unsent.pop() if unsent else await self.hang_up()

        await self.app({**self.scope, **route, "headers": headers}, receive, send)

    async def judge(
        self, model: str, prompting: Prompting, pair: JudgeInput, explain: bool = False
    ) -> Verdict:
        conversation = converse(prompting, pair, explain)
        urls = await asyncio.to_thread(lambda: [data_url(i, compress=False) for i in pair.images])
        step: ChatRequest | Verdict = next(conversation)
        while isinstance(step, ChatRequest):
            step = advance(conversation, await self.complete(step, model, urls))
        return step.model_copy(update={"judge": model})

    async def complete(self, request: ChatRequest, model: str, urls: list[str]) -> Completion:
        sent: list[Message] = []

        async def collect(message: Message) -> None:
            sent.append(message)

        body = request_body(request, model, urls)
        await self.post(CHAT_PATH, await asyncio.to_thread(_encode, body), collect)
        content = b"".join(message.get("body", b"") for message in sent)
        if (status := sent[0]["status"]) != 200:
            raise ApiError(status, json.loads(content)["error"]["message"])
        return read_completion(content)


async def check_adapters(engine: EngineClient, config: GatewayConfig) -> None:
    """Raise an error if an adapter gives exactly the same output as its base model."""
    picture = radial_gradient("L").convert("RGB").resize((56, 56))
    for model in config.models:
        if model.has_adapter and config.limits.check_adapters:
            images = [picture] * (fewest_references(model.prompting.rubric) + 1)
            request = next(converse(model.prompting, JudgeInput(images, "a circle"), explain=False))
            request = replace(request, max_tokens=1, top_logprobs=5)
            urls = [data_url(picture)] * len(images)
            tuned = await engine.complete(request, model.name, urls)
            if tuned.tokens == (await engine.complete(request, config.base_name, urls)).tokens:
                raise ApiError(
                    500,
                    f"the adapter of {model.name} changes nothing: it answers exactly as its base "
                    "model does. Train it for more steps, or add --skip-adapter-check.",
                )


class _LoadedPairs(NamedTuple):
    model: ServedModel
    outputs: list[Subjects | PairError]
    explain: bool
    as_list: bool


class Gateway:
    def __init__(
        self,
        app: ASGIApp,
        config: GatewayConfig,
        api_key: str | None,
        score: DirectScore | None = None,
    ) -> None:
        """`score` answers `/v1/score` for a judge that is not a chat model."""
        self._app = app
        self._score_directly = score
        self._config = config
        self._api_key = api_key
        self._images = RequestImageLoader(config)
        self._admission = Admission(config)
        self._page = files(__package__).joinpath("templates/page.html").read_bytes()
        self._adapter_check: asyncio.Task[None] | None = None
        self._http: ASGIApp = self._respond
        if origins := config.limits.allowed_origins:
            self._http = CORSMiddleware(self._respond, origins, ["GET", "POST"], ["*"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        return await self._http(scope, receive, send)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._check_request(request)
            # The first request starts the check, and no request is answered until it passes.
            self._adapter_check = self._adapter_check or asyncio.create_task(
                check_adapters(EngineClient(self._app, dict(scope)), self._config)
            )
            await asyncio.shield(self._adapter_check)
            if request.method == "POST":
                await self._post(request, send)
            else:
                await self._get(scope["path"])(scope, receive, send)
        except Exception as error:
            await error_response(error)(scope, receive, send)

    def _check_request(self, request: Request) -> None:
        limits = self._config.limits
        guarded = limits.on_loopback and not self._api_key
        if guarded and (header := foreign_header(request.headers, limits.allowed_origins)):
            raise ApiError(
                403,
                f"this server has no API key, so it refuses the {header} "
                f"{request.headers[header]!r:.200}. To allow that site, name it in --allow-origin.",
            )
        path = re.sub(r"(?<=^/v1/models)/.*", "", request.scope["path"])
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if self._api_key and path not in _PUBLIC_PATHS:
            matches = secrets.compare_digest(key.strip().encode(), self._api_key.encode())
            if not (matches and scheme.lower() == "bearer"):
                raise ApiError(401, "the API key is missing or wrong")
        if path not in _METHODS:
            raise ApiError(404, f"no such route. Use /v1/score, {CHAT_PATH} or /v1/models.")
        if request.method not in _METHODS[path]:
            raise ApiError(405, f"{path} takes {_METHODS[path][0]}")

    def _get(self, path: str) -> ASGIApp:
        if path == "/":
            return HTMLResponse(self._page, headers={"Content-Security-Policy": _PAGE_POLICY})
        if path == "/v1/models":
            listings = [model.listing() for model in self._config.models]
            return JSONResponse({"object": "list", "data": listings})
        if path.startswith("/v1/models/"):
            return JSONResponse(self._find_model(path.removeprefix("/v1/models/")).listing())
        return self._app

    async def _post(self, request: Request, send: Send) -> None:
        engine = EngineClient(self._app, request.scope, request.receive)
        if (path := request.scope["path"]) == "/v1/score":
            load = partial(self._load_pairs, request.headers)
            async with self._admission.admit(request, load) as loaded:
                await (await self._score(loaded, engine))(request.scope, request.receive, send)
        else:
            async with self._admission.admit(request, self._prepare_chat_body) as (content, copied):
                await engine.post(path, content, _reporting(copied, send))

    async def _score(self, loaded: _LoadedPairs, engine: EngineClient) -> JSONResponse:
        model, verdicts = loaded.model, []
        for subjects in loaded.outputs:
            try:
                if isinstance(subjects, PairError):
                    raise subjects
                verdicts.append(await self._judge(loaded, subjects, engine))
            except PairError as error:
                if not loaded.as_list:
                    raise
                verdicts.append(Verdict(score=None, error=str(error), judge=model.judge_name))
        rows = [verdict.model_dump() for verdict in verdicts]
        return JSONResponse({"verdicts": rows} if loaded.as_list else rows[0])

    async def _judge(
        self, loaded: _LoadedPairs, subjects: Subjects, engine: EngineClient
    ) -> Verdict:
        model, verdicts = loaded.model, {}
        for name, pair in subjects.items():
            if self._score_directly:
                verdict = await self._score_directly(pair, loaded.explain, engine.hang_up)
            else:
                verdict = await engine.judge(model.name, model.prompting, pair, loaded.explain)
            verdicts[name] = signed(verdict, model.judge_name, pair.copy_score)
        return join_subjects(verdicts)

    def _load_pairs(self, headers: Headers, content: bytes) -> tuple[_LoadedPairs, int]:
        body, loader = read_score_body(headers, content), self._images
        model = _under_rubric(self._find_model(body.model), body.rubric)
        check_references(model.prompting.rubric, len(body.reference))
        check_names(body.reference)
        several = body.generated if isinstance(body.generated, list) else []
        single = [] if isinstance(body.generated, list) else [body.generated]
        images = loader.decode_all([*body.reference, *single])
        image_of = dict(zip(body.reference, images, strict=False))
        image_of |= {whole: loader.decode(whole) for whole in uncut(body.reference)}

        def pair_with(generated: Image) -> Subjects:
            subjects = {}
            for name, references in split_by_subject(body.reference).items():
                own, marked = [image_of[reference] for reference in references], all_cut(references)
                wholes = [image_of[whole] for whole in uncut(references)]
                copied = copy_score([*own, *wholes], generated) if own else None
                shown = loader.fit([*own, generated], marked)
                subjects[name] = JudgeInput(shown, body.prompt, marked, copied)
            return subjects

        # In a list, a broken image fails only its own verdict.
        outputs = [attempt(lambda s: pair_with(loader.decode(s)), source) for source in several]
        outputs = outputs or [pair_with(images[-1])]
        pairs = [pair for row in outputs if isinstance(row, dict) for pair in row.values()]
        held = {id(image): image for pair in pairs for image in pair.images}
        loaded = _LoadedPairs(model, outputs, body.explain, bool(several))
        pixels = max(map(count_pixels, [list(held.values()), *(pair.images for pair in pairs)]))
        return loaded, pixels + len(body.prompt or "")

    def _prepare_chat_body(self, content: bytes) -> tuple[tuple[bytes, float | None], int]:
        body = read_json(content)
        count_text(body.get("model"))  # before an error quotes it
        body["model"] = self._find_model(body.get("model")).name
        images = clean_messages(body.get("messages"))
        characters = count_text(body, sum(len(image["url"]) for image in images))
        for name in body.keys() & _UNSUPPORTED:
            raise PairError(f"{name} is not supported. Use structured_outputs.choice.")
        pixels, copied = self._images.rewrite(body["messages"])
        return (_encode(body), copied), pixels + characters

    def _find_model(self, name: object) -> ServedModel:
        models = self._config.models
        for model in models:
            if name in (model.name, model.judge_name) or (name is None and len(models) == 1):
                return model
        names = ", ".join(model.name for model in models)
        if name is None:
            raise ApiError(400, f"model: missing; name one of {names}")
        raise ApiError(404, f"no model {name!r:.200}. This server has: {names}", "model_not_found")


def _under_rubric(model: ServedModel, name: str | None) -> ServedModel:
    """The name is only looked up among the judge's rubrics. It is never read as a path."""
    prompting = model.prompting
    rubrics = {rubric.name: rubric for rubric in prompting.learned or [prompting.rubric]}
    if name and name not in rubrics:
        raise PairError(f"rubric: {model.name} has only {', '.join(rubrics)}")
    chosen = prompting.with_rubric(rubrics[name]) if name else prompting
    return model.model_copy(update={"prompting": chosen})


class VllmGateway(Gateway):
    """vLLM passes no settings to a middleware, so they come from the environment."""

    def __init__(self, app: ASGIApp) -> None:
        config = GatewayConfig.model_validate_json(os.environ["SICS_GATEWAY_CONFIG"])
        super().__init__(app, config, os.environ.get("SICS_API_KEY"))
