"""Which host gets which key, and that a pickle gets none."""

import multiprocessing
import pickle

import pytest

from sics import InputError, align, load_judge
from sics.chat.api_keys import Credentials, check_one_service
from sics.judges.specs import name_judges
from tests.endpoint import fails, in_turn, mock_endpoint, says
from tests.helpers import picture, sics

PAIR = (picture(1), picture(2))
GOOD = says('{"score": 4}')


@pytest.fixture
def sent(mock, monkeypatch):
    """Each request's headers, from a program that has an OpenAI account."""
    account = {"API_KEY": "secret-key\n", "ORG_ID": "secret-org", "PROJECT_ID": "secret-project"}
    for name, value in account.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    headers = []
    mock.guard, mock.answer = lambda request: headers.append(request.headers), lambda body: GOOD
    return headers


def require_key(mock, key, refusal, methods=("GET", "POST")):
    record = mock.guard

    def guard(request):
        record(request)
        has_key = request.headers["authorization"] == f"Bearer {key}"
        return refusal if request.command in methods and not has_key else None

    mock.guard = guard


@pytest.mark.parametrize(
    ("url", "gets_key"),
    [
        ("https://api.openai.com/v1", True),
        ("https://API.OpenAI.com:443/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("https://gateway.example/other/v1", True),
        ("http://api.openai.com/v1", False),
        ("http://gateway.example/v1", False),
        ("https://gateway.example:8443/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://notapi.openai.com/v1", False),
        ("https://host.example/api.openai.com", False),
    ],
)
def test_only_openais_hosts_get_its_key(url, gets_key, monkeypatch):
    """`Credentials` makes no connection."""
    monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    assert Credentials(url, None).key == ("secret-key" if gets_key else None)


def test_a_host_that_needs_no_key_learns_nothing_of_the_account(mock, sent, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: secret-header")
    in_turn(mock, fails(403, "no logprobs"), fails(403, "flagged"), GOOD, fails(403, "no"), GOOD)
    verdicts = load_judge(mock.url, concurrency=1).score_batch([PAIR] * 4)
    assert [verdict.score for verdict in verdicts] == [None, 4, None, 4]
    assert len(sent) == 6 and "secret" not in "".join(map(str, sent))
    assert "OPENAI_API_KEY" not in caplog.text


@pytest.mark.parametrize("methods", [("GET", "POST"), ("POST",)])
@pytest.mark.parametrize(
    "refusal",
    [fails(401, "no"), fails(403, "Forbidden"), fails(400, "Missing Authorization header.")],
)
def test_a_host_that_asks_for_a_key_does_not_get_openais(mock, sent, refusal, methods):
    require_key(mock, "secret-key", refusal, methods)
    with pytest.raises(InputError, match=r"Set SICS_API_KEY.*OPENAI_API_KEY goes only to OpenAI"):
        load_judge(mock.url, concurrency=4).score_batch([PAIR] * 6)
    assert sent and "secret" not in "".join(map(str, sent))


def test_a_host_with_its_own_key_does_not_get_openais_custom_headers(mock, sent, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: secret\nAuthorization: Bearer secret")
    assert load_judge(mock.url, api_key="given").score(*PAIR).score == 4
    assert {headers["authorization"] for headers in sent} == {"Bearer given"}
    assert "secret" not in "".join(map(str, sent))


def test_a_redirect_takes_no_key_or_header_to_another_host(mock, sent, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: secret-header")
    with mock_endpoint() as gateway:
        monkeypatch.setenv("OPENAI_BASE_URL", gateway.url)
        gateway.guard = lambda request: (307, {}, {"location": mock.url + request.path})
        assert load_judge(gateway.url).score(*PAIR).score == 4
        assert gateway.authorization == "Bearer secret-key"
    assert sent and "secret" not in "".join(map(str, sent))


def test_one_key_is_not_sent_to_several_hosts(monkeypatch):
    """`check_one_service` makes no connection."""
    urls = ["https://a.example/v1", "http://127.0.0.1:8000/v1", "http://localhost:8001/v1"]
    check_one_service(urls)
    with pytest.raises(InputError, match="api_key would be sent"):
        check_one_service(urls, "given")
    monkeypatch.setenv("SICS_API_KEY", "ours")
    check_one_service(urls[1:])
    with pytest.raises(InputError, match=r"SICS_API_KEY_A_EXAMPLE, SICS_API_KEY_127_0_0_1_8000"):
        name_judges(urls)
    monkeypatch.setenv("SICS_API_KEY_A_EXAMPLE", "theirs")
    check_one_service(urls)
    assert [Credentials(url, None).key for url in urls] == ["theirs", "ours", "ours"]


def test_align_gives_its_key_to_one_host(pairs_file, tmp_path, monkeypatch):
    monkeypatch.setattr("sics.chat.endpoint.OpenAIClient", None)  # so nothing can connect
    judges = {name: f"https://{name}.example/v1" for name in "ab"}
    with pytest.raises(InputError, match="api_key would be sent"):
        align(pairs_file, tmp_path, judges=judges, api_key="given")


def test_an_empty_host_variable_means_no_key(mock, sent, pairs_file, monkeypatch):
    monkeypatch.setenv("SICS_API_KEY", "secret")
    monkeypatch.setenv(f"SICS_API_KEY_127_0_0_1_{mock.server_port}", "")
    assert sics("score", "--pairs", pairs_file, "--judge", mock.url).returncode == 0
    assert {headers["authorization"] for headers in sent} == {None}


def test_a_chosen_key_or_host_gets_that_key(mock, sent, monkeypatch):
    def first_request(**options):
        load_judge(mock.url, **options)
        return sent[-1]["authorization"], sent[-1]["openai-organization"]

    assert first_request(api_key="given") == ("Bearer given", None)
    monkeypatch.setenv("SICS_API_KEY", "ours")
    assert first_request() == ("Bearer ours", None)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/v1")
    assert first_request() == ("Bearer secret-key", "secret-org")
    assert len(sent) == 3


def test_align_checks_an_endpoint_with_the_key_that_it_is_given(mock, sent, pairs_file, tmp_path):
    require_key(mock, "given", fails(401, "no"))
    align(pairs_file, tmp_path / "report", judges={"theirs": mock.url}, api_key="given")
    assert {headers["authorization"] for headers in sent} == {"Bearer given"}


@pytest.mark.parametrize("status", [401, 403])
def test_a_key_need_not_list_models_if_the_model_is_named(mock, status):
    mock.guard = lambda request: request.command == "GET" and fails(status, "missing scopes")
    in_turn(mock, GOOD)
    assert load_judge(mock.url, model="m", api_key="mine").score(*PAIR).score == 4
    with pytest.raises(InputError, match=r"SICS_API_KEY.*--model"):
        load_judge(mock.url, api_key="mine")


@pytest.mark.parametrize("variable", ["SICS_API_KEY", "OPENAI_API_KEY"])
def test_a_pickled_judge_reads_its_key_from_the_environment(mock, sent, variable, monkeypatch):
    monkeypatch.setenv(variable, "secret-key")
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url if variable == "OPENAI_API_KEY" else "")
    require_key(mock, "secret-key", fails(403, "Forbidden"))
    judge = load_judge(mock.url, max_tokens=77)
    verdict = judge.score(*PAIR)
    assert b"secret" not in (data := pickle.dumps(judge))
    asked = in_turn(mock, GOOD)
    assert (copy := pickle.loads(data)).score(*PAIR) == verdict
    assert (copy.identity, asked[0]["max_tokens"]) == (judge.identity, 77)


def test_a_key_that_was_an_argument_is_not_pickled_or_replaced_by_openais(mock, sent, monkeypatch):
    require_key(mock, "given-key", fails(401, "no"))
    data = pickle.dumps(load_judge(mock.url, api_key="given-key"))
    assert b"given-key" not in data
    with pytest.raises(InputError, match=r"pickled judge.*SICS_API_KEY"):
        pickle.loads(data).score(*PAIR)
    assert "secret" not in "".join(map(str, sent))
    monkeypatch.setenv("SICS_API_KEY", "given-key")
    assert pickle.loads(data).score(*PAIR).score == 4


def test_a_forked_worker_opens_its_own_connection(mock, monkeypatch):
    """The mock closes no connection here, so a shared one would show as the same client port."""
    monkeypatch.setattr("tests.endpoint.Handler.protocol_version", "HTTP/1.1")
    ports = []
    mock.guard = lambda request: ports.append(request.client_address[1])
    in_turn(mock, GOOD)
    judge = load_judge(mock.url)
    worker = multiprocessing.get_context("fork").Process(target=judge.score, args=PAIR)
    worker.start()
    worker.join()
    assert judge.score(*PAIR).score == 4
    listing, forked, own = ports
    assert listing == own != forked
