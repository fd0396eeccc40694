"""What a request may hold in memory, at each stage."""

import asyncio
import errno
import gc
import json
import os
import threading
import tracemalloc
import weakref
from tempfile import SpooledTemporaryFile

import pytest

from sics.serve import admission, inputs
from sics.serve import gateway as gateway_module
from sics.serve.config import Limits
from sics.serve.gateway import CHAT_PATH
from tests.helpers import picture, saved
from tests.serve.calls import FORM, HELLO, PAIRS, form, inline, pair_body, showing
from tests.serve.gateways import Exchange, gateway

pytestmark = pytest.mark.anyio

MIB = 2**20
PAIR = pair_body(*PAIRS[0])
FULL_SIZE = inline(picture(1, (512, 512)))
EIGHT_IMAGES = {
    "/v1/score": PAIR | {"reference": [FULL_SIZE] * 7, "generated": FULL_SIZE},
    CHAT_PATH: {"messages": showing(*[FULL_SIZE] * 8)},
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def without_collector():
    """In a process that has loaded torch, full collections are rare."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def allocated(without_collector):
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


async def post(app, body, path="/v1/score", **headers):
    return await Exchange(app, path, **headers).send(body).response()


async def test_slow_senders_hold_no_memory_and_delay_nobody(allocated):
    app, _ = gateway()
    await post(app, PAIR)
    before, slow = allocated(), [Exchange(app) for _ in range(4)]
    for exchange in slow:
        for _ in range(20):
            await exchange.send(b" " * MIB, more=True).received()
    assert allocated() - before < 12 * MIB
    assert (await post(app, b" " * 17 * MIB + json.dumps(PAIR).encode())).status == 200
    assert [(await exchange.send(PAIR).response()).status for exchange in slow] == [200] * 4


async def test_a_sender_that_trickles_runs_out_of_time_and_frees_its_place(monkeypatch):
    app, _ = gateway(limits=Limits(max_queue=1))
    loop, exchange, skipped = asyncio.get_running_loop(), Exchange(app), []
    monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + sum(skipped))
    for _ in range(3):
        await exchange.send(b" ", more=True).received()
        assert (await post(app, PAIR)).status == 429
        skipped.append(50)
    assert (await exchange.response()).status == 408
    assert (await post(app, PAIR)).status == 200


async def test_a_full_temporary_folder_is_named(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(SpooledTemporaryFile, "rollover", fail)
    response = await post(gateway()[0], b" " * 2 * MIB)
    assert response.status == 503 and "No space left" in response.text and "TMPDIR" in response.text


async def test_large_bodies_are_parsed_one_at_a_time_while_others_are_answered(monkeypatch):
    loop, started, go_on = asyncio.get_running_loop(), asyncio.Queue(), threading.Event()

    def slow_parse(headers, content):
        assert threading.current_thread() is not threading.main_thread()
        if len(content) > MIB:
            loop.call_soon_threadsafe(started.put_nowait, None)
            go_on.wait(120)
        return inputs.read_score_body(headers, content)

    monkeypatch.setattr(gateway_module, "read_score_body", slow_parse)
    monkeypatch.setattr(admission, "_LARGE_BODY_BYTES", MIB)
    monkeypatch.setattr(admission, "_IN_MEMORY_BYTES", 4 * MIB)
    app, _ = gateway()
    large = [Exchange(app).send(b" " * MIB + json.dumps(PAIR).encode()) for _ in range(3)]
    try:
        await asyncio.wait_for(started.get(), 120)
        assert (await Exchange(app, "/health", "GET").response()).status == 200
        assert (await post(app, PAIR)).status == 200
        assert started.empty()
    finally:
        go_on.set()
    assert [(await exchange.response()).status for exchange in large] == [200] * 3


@pytest.mark.parametrize("path", EIGHT_IMAGES)
async def test_requests_wait_for_the_budget_of_pixels(path, monkeypatch):
    # 10 megapixels. With room for the largest request, that admits two of these, or many small.
    monkeypatch.setattr(admission, "_PIXELS_PER_QUEUE_SLOT", 80_000)
    loaded, load = [], gateway_module.RequestImageLoader.decode_all
    monkeypatch.setattr(
        gateway_module.RequestImageLoader, "decode_all", lambda *a: loaded.append(1) or load(*a)
    )
    app, scheduler = gateway()
    scheduler.holding = True

    async def next_job():
        return await asyncio.wait_for(scheduler.held.get(), 120)

    small = [Exchange(app).send(PAIR) for _ in range(5)]
    jobs = [await next_job() for _ in small]
    first, second, gone, last = (Exchange(app, path).send(EIGHT_IMAGES[path]) for _ in range(4))
    jobs += [await next_job(), await next_job()]
    gone.hang_up()
    scheduler.holding = False
    assert len(loaded) == 7
    for job in jobs:
        scheduler.answer(job)
    statuses = [(await each.response()).status for each in [*small, first, second, last, gone]]
    assert statuses == [200] * 8 + [499]
    assert len(loaded) == 8


async def test_refused_requests_give_their_pixels_back():
    app, _ = gateway()
    for _ in range(20):
        assert (await post(app, pair_body(PAIRS[0][0], b"junk"))).status == 400
    assert (await post(app, PAIR)).status == 200


@pytest.mark.parametrize(
    ("path", "change", "cause"),
    [
        ("/v1/score", {"prompt": "x" * MIB}, "over 1,000,000 characters"),
        ("/v1/score", {"x" * MIB: 1}, "over 1,000,000 characters"),
        ("/v1/score", {"reference": [[]] * 6000}, "over 10,000 commas"),
        ("/v1/score", {"generated": "http://" + "x" * MIB}, "too long for a path"),
        (CHAT_PATH, {"messages": [{"role": "user", "content": "x" * MIB}]}, "1,000,000 characters"),
        (CHAT_PATH, {"user": "x" * MIB}, "over 1,000,000 characters"),
        (CHAT_PATH, {"model": "x" * MIB}, "over 1,000,000 characters"),
        (CHAT_PATH, {"seed": [10**400] * 3000}, "over 1,000,000 characters"),
        (CHAT_PATH, {"messages": HELLO * 4000}, "over 10,000 commas"),
    ],
)
async def test_a_body_that_would_grow_in_memory_is_refused(path, change, cause):
    body = PAIR if path == "/v1/score" else {"messages": HELLO}
    response = await post(gateway()[0], body | change, path)
    assert response.status == 400 and cause in response.text


@pytest.mark.parametrize("is_form", [False, True])
@pytest.mark.parametrize(
    ("start", "status"),
    [
        (saved(picture(1)), 200),
        (saved(picture(1))[:60], 400),
        (b"junk", 400),
    ],
    ids=["sound", "damaged", "junk"],
)
async def test_a_body_is_freed_as_soon_as_it_is_answered(start, status, is_form, allocated):
    app, _ = gateway()
    files = {"reference": saved(picture(1)), "generated": start + bytes(4 * MIB)}
    body = form(*files.items()) if is_form else pair_body(*files.values())
    headers = {"content_type": FORM} if is_form else {}
    await post(app, body, **headers)
    before = allocated()
    for _ in range(4):
        assert (await post(app, body, **headers)).status == status
    assert allocated() - before < 8 * MIB


@pytest.mark.parametrize("path", EIGHT_IMAGES)
async def test_the_images_of_a_client_that_hangs_up_are_freed(path, without_collector):
    app, scheduler = gateway()
    scheduler.holding = True
    exchange = Exchange(app, path).send(EIGHT_IMAGES[path])
    request = (await scheduler.held.get()).request
    freed = threading.Event()
    weakref.finalize(getattr(request, "pair", request).images[0], freed.set)
    del request
    assert (await exchange.hang_up().response()).status == 499
    assert await asyncio.to_thread(freed.wait, 30)


async def test_a_form_that_cannot_be_used_gets_its_cause():
    app, file = gateway()[0], saved(picture(1))
    pair = [("reference", file), ("generated", file)]
    for body, cause in [
        (form(*pair * 17), "Too many files"),
        (form(*pair, *[("prompt", b"a dog")] * 2), "prompt: send it only once"),
        (form(*pair, ("explain", bytes(MIB))), "over 1,000,000 characters"),
        (b"not a form", "the form cannot be read"),
    ]:
        response = await post(app, body, content_type=FORM)
        assert response.status == 400 and cause in response.text
