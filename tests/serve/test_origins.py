"""Which sites may call a server. The foreign names are only header values."""

import json
import shlex

import pytest

from sics import InputError
from sics.runtime.origins import clean_origins
from sics.serve.config import Limits, ServeOptions
from tests.helpers import sics
from tests.serve.calls import KEY, PAIRS, pair_body
from tests.serve.gateways import Exchange, gateway

OWN = "127.0.0.1:8000"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def listening(host="127.0.0.1", key=None, allow=()):
    options = ServeOptions(host=host, limits=Limits(allowed_origins=clean_origins(allow)))
    return gateway(key, options.gateway_limits)[0]


async def post(app, **headers):
    return await Exchange(app, **{"host": OWN} | headers).send(pair_body(*PAIRS[0])).response()


@pytest.mark.anyio
@pytest.mark.parametrize(
    "host", [OWN, "localhost:8000", "LOCALHOST:8000", "[::1]:8000", "localhost:9000", "127.0.0.1"]
)
async def test_programs_and_the_servers_own_page_are_answered(host):
    app = listening()
    assert (await post(app, host=host)).status == 200
    assert (await post(app, host=host, origin=f"http://{host}")).status == 200


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("origin", "https://site.example"),
        ("origin", "http://site.example:8000"),
        ("origin", "http://localhost.site.example:8000"),
        ("origin", "http://localhost:3000"),
        ("origin", "null"),
        ("origin", "http://["),
        ("host", "site.example:8000"),
        ("host", "127.0.0.1.site.example:8000"),
        ("host", "site.example@localhost"),
        ("host", ""),
    ],
)
async def test_a_foreign_origin_or_host_is_refused_on_every_route(header, value):
    app, headers = listening(), {"host": OWN, header: value}
    routes = [("/v1/score", "POST"), ("/v1/chat/completions", "POST"), ("/v1/score", "OPTIONS")]
    for route in [*routes, ("/", "GET"), ("/v1/models", "GET")]:
        response = await Exchange(app, *route, **headers).response()
        assert response.status == 403
        assert f"{header.title()} {value!r}" in response.text and "--allow-origin" in response.text


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("host", "key", "status"),
    [("localhost", None, 403), ("::1", None, 403), ("127.0.0.1", KEY, 200), ("0.0.0.0", None, 200)],
)
async def test_a_name_that_points_at_the_server_is_refused_on_loopback_with_no_key(
    host, key, status
):
    site = {"host": "site.example:8000", "origin": "http://site.example:8000"}
    response = await post(listening(host, key), authorization=f"Bearer {KEY}", **site)
    assert response.status == status


@pytest.mark.anyio
async def test_only_the_allowed_sites_are_let_in():
    app = listening(allow=["http://localhost:3000", "judge.example"])
    for headers, status in [
        ({"origin": "http://localhost:3000"}, 200),
        ({"host": "judge.example:8000"}, 200),
        ({"host": "judge.example", "origin": "https://judge.example"}, 200),
        ({"origin": "http://localhost:3001"}, 403),
        ({"host": "other.judge.example"}, 403),
        ({"host": "judge.example", "origin": "https://site.example"}, 403),
    ]:
        response = await post(app, **headers)
        assert response.status == status
        readable_by = headers.get("origin") if status == 200 else None
        assert response.headers.get("access-control-allow-origin") == readable_by


@pytest.mark.anyio
@pytest.mark.parametrize("key", [None, KEY])
async def test_an_allowed_page_passes_the_browsers_preflight(key):
    app = listening(key=key, allow=["https://app.example"])
    asks = {"access_control_request_method": "POST"}
    asks["access_control_request_headers"] = "authorization,content-type"
    for origin, status in [("https://app.example", 200), ("https://site.example", 400)]:
        exchange = Exchange(app, method="OPTIONS", host=OWN, origin=origin, **asks)
        assert (await exchange.response()).status == status


@pytest.mark.parametrize(
    ("typed", "origins"),
    [
        (" HTTPS://App.Example:443/page?x ", ["https://app.example"]),
        ("http://[::1]:3000/", ["http://[::1]:3000"]),
        ("localhost:3000", ["http://localhost:3000", "https://localhost:3000"]),
        ("https://bücher.example", ["https://xn--bcher-kva.example"]),
    ],
)
def test_a_site_is_read_as_people_type_it(typed, origins):
    assert clean_origins([typed]) == origins


@pytest.mark.parametrize("typed", ["*", "https://*.example", "", "file:///page.html", "host:port"])
def test_a_value_that_is_not_one_site_is_refused(typed):
    with pytest.raises(InputError, match="is not one site"):
        clean_origins([typed])


def test_vllms_gateway_gets_the_same_rules(qwen):
    printed = sics(
        "serve", qwen, "--engine=vllm", "--dry-run", "--allow-origin=http://app.example/"
    )
    (config,) = [
        word for word in shlex.split(printed.stdout) if word.startswith("SICS_GATEWAY_CONFIG=")
    ]
    limits = json.loads(config.partition("=")[2])["limits"]
    assert (limits["on_loopback"], limits["allowed_origins"]) == (True, ["http://app.example"])
