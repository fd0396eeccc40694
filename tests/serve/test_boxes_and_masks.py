"""`/v1/score` with boxes, masks and named subjects."""

import socket
import threading

import httpx
import pytest
import uvicorn

from sics import Reference, load_judge
from sics.rubric import Prompting
from sics.serve.config import GatewayConfig, Limits, ServedModel
from sics.serve.gateway import Gateway
from tests.helpers import picture, saved
from tests.marked import BLUE, DOG_BOX, DUCK_BOX, GREEN, RED, FindsColour, halves
from tests.serve.calls import KEY, call, inline, pair_body

PHOTO, NO_DOG, DOG_MASK = halves(RED, BLUE), halves(RED, GREEN), halves("black", "white")
DUCK = {"image": inline(PHOTO), "box": DUCK_BOX, "name": "duck"}
DOG = {"image": inline(PHOTO), "mask": inline(DOG_MASK), "name": "dog"}


@pytest.fixture(scope="module")
def colours():
    """The real gateway, with `FindsColour` in the place of a lite judge."""
    judge = FindsColour()
    prompting = Prompting(rubric=judge.rubric)
    model = ServedModel(
        name="judge", prompting=prompting, identity="c", has_adapter=False, kind="lite"
    )
    config = GatewayConfig(models=[model], base_name="judge", base_folder=None, limits=Limits())

    async def score(pair, explain, _):
        return judge.judge_pair(pair, explain)

    app = Gateway(None, config, KEY, score)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        judge.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        yield judge
        server.should_exit = True
        thread.join()


def post_json(url, reference):
    return call(url, "/v1/score", pair_body(PHOTO, NO_DOG) | {"reference": reference})


def post_form(url, files, **fields):
    files = [(name, saved(image)) for name, image in [*files, ("generated", NO_DOG)]]
    headers = {"authorization": f"Bearer {KEY}"}
    response = httpx.post(f"{url}/score", data=fields, files=files, headers=headers)
    return response.status_code, response.json()


def test_json_and_forms_name_the_lost_subject(colours):
    photo, names = [("reference", PHOTO)], ["duck", "dog"]
    masks = [("mask", halves("white", "black")), ("mask", DOG_MASK)]
    answers = [
        post_json(colours.url, [DUCK, DOG]),
        post_form(colours.url, photo, name=names, box=["0,0,40,60", str(DOG_BOX)]),
        post_form(colours.url, photo * 2 + masks, name=names),
    ]
    for status, verdict in answers:
        assert (status, verdict["subjects"]) == (200, {"duck": 5, "dog": 0})
        assert (verdict["score"], verdict["lowest_subject"]) == (0, "dog")


def test_a_served_judge_is_told_of_the_boxes_that_its_client_applied(colours):
    colours.inputs.clear()
    client = load_judge(colours.url, api_key=KEY)
    assert client.score(Reference(PHOTO, DUCK_BOX), NO_DOG).score == 5
    assert client.score(PHOTO, NO_DOG).score == 0
    received = [(pair.marked, pair.references[0].size) for pair in colours.inputs]
    assert received == [(True, (40, 60)), (False, (80, 60))]


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (DUCK | {"box": [1, 2]}, "four numbers"),
        (DUCK | {"box": [0, 0, 900, 9]}, "image 1 of 2: the box"),
        (DUCK | {"name": "x" * 201}, "up to 200 characters"),
        (DUCK | {"bbox": DUCK_BOX}, "no field 'bbox'"),
        (DOG | {"mask": inline(b"")}, "mask: the image is not a readable image"),
        (DOG | {"mask": __file__}, "--allow-folder"),
        ([DUCK, inline(PHOTO)], "Name all of them"),
        ([DUCK] * 8, "1 to 7 reference images"),
        ([7], "give each reference as an image"),
    ],
)
def test_a_bad_box_or_mask_is_a_bad_request(colours, reference, cause):
    status, answer = post_json(colours.url, reference)
    assert status == 400 and cause in answer["error"]["message"]


def test_a_form_whose_boxes_do_not_match_its_references_is_refused(colours):
    status, answer = post_form(colours.url, [("reference", PHOTO)] * 2, box="0,0,9,9")
    assert status == 400 and "box: got 1 for 2" in answer["error"]["message"]


@pytest.mark.slow
def test_a_chat_model_scores_each_subject_as_it_scores_the_cut_reference(url):
    photo, boxes = picture(1, (200, 100)), {"duck": (0, 0, 90, 100), "dog": (110, 10, 200, 90)}
    marked = [{"image": inline(photo), "box": box, "name": name} for name, box in boxes.items()]
    alone = {
        name: post_json(url, inline(photo.crop(box)))[1]["score"] for name, box in boxes.items()
    }
    assert alone["duck"] != alone["dog"]
    assert post_json(url, marked)[1]["subjects"] == pytest.approx(alone, abs=1e-4)
