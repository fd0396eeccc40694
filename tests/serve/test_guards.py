"""What both engines refuse."""

import socket

import pytest
from PIL import Image

from tests.helpers import picture, saved
from tests.serve.calls import call, pair_body, score
from tests.serve.crowd import crowd

pytestmark = pytest.mark.slow


def refusal(url, generated):
    status, answer = call(url, "/v1/score", pair_body(picture(1), generated))
    assert status == 400
    return answer["error"]["message"]


def test_only_health_and_the_page_need_no_key(url):
    assert call(url, "/health", key=None)[0] == 200
    for key in (None, "wrong"):
        for path in ("/v1/models", "/v1/models/judge", "/metrics", "/openapi.json"):
            assert call(url, path, key=key)[0] == 401
        for path in ("/v1/score", "/v1/chat/completions", "/invocations", "/tokenize"):
            assert call(url, path, {}, key=key)[1]["error"]["code"] == "invalid_api_key"
    assert call(url, "/invocations", {})[0] == 404


@pytest.mark.parametrize("path", ["/v1/score", "/v1/chat/completions"])
def test_an_oversize_body_is_refused_whether_or_not_it_states_its_length(url, path):
    assert call(url, path, b"", content_length=str(2**30))[0] == 413
    assert call(url, path, iter([b" " * 2**20] * 65))[0] == 413
    assert call(url, path, b"{not json")[0] == 400


def test_a_small_file_of_too_many_pixels_is_refused(url):
    assert "is over 64,000,000 pixels" in refusal(url, saved(Image.new("1", (9000, 9000))))


def test_only_an_allowed_host_is_fetched_from_and_its_redirects_are_not_followed(url, shelf):
    expected = score(url, picture(1), picture(1))["score"]
    fetched = score(url, picture(1), f"http://{shelf.name}/one.png")["score"]
    assert fetched == pytest.approx(expected, abs=1e-4)
    assert "301" in refusal(url, f"http://{shelf.name}/moved")
    assert "/moved/" not in shelf.asked
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        for host in (address, f"{shelf.name}@{address}"):
            assert "fetches nothing" in refusal(url, f"http://{host}/one.png")
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_only_files_in_an_allowed_folder_are_read(url, shelf, tmp_path):
    expected = score(url, picture(1), picture(1))["score"]
    for name in (str(shelf.folder / "one.png"), (shelf.folder / "one.png").as_uri()):
        assert score(url, picture(1), name)["score"] == pytest.approx(expected, abs=1e-4)
    picture(1).save(outside := tmp_path / "one.png")
    (link := shelf.folder / f"{tmp_path.name}.png").symlink_to(outside)
    for name in (outside, outside.as_uri(), link, shelf.folder / ".." / tmp_path.name / "one.png"):
        assert "reads no file" in refusal(url, str(name))


def test_64_clients_get_right_answers_or_clean_errors(url, judge):
    assert crowd(url, judge, seed=0) == {"right": 32, "refused": 16, "hung up": 16}
    assert call(url, "/health")[0] == 200
