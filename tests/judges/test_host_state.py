"""A judge inside a training loop ignores that program's torch state, and leaves it unchanged."""

import copy
import pickle
import random
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx

import sics
from sics.rubric import load_rubric
from tests.helpers import picture

PAIR = picture(1), picture(2)
JUDGES = {
    "lite": ("lite", "auto"),
    "lite in fp32": ("lite", "fp32"),
    "lite@1": ("lite@1", "auto"),
    "dinov2": ("dinov2", "auto"),
    "vlm": (None, "auto"),
}


@pytest.fixture(params=JUDGES)
def load(request, siglip, smolvlm, any_digit_share):
    name, precision = JUDGES[request.param]
    return partial(load_in, name or smolvlm, precision)


def load_in(name, precision):
    return sics.load_judge(name, precision=precision)


@cache
def plain_score(name, precision):
    score = load_in(name, precision).score(*PAIR).score
    assert score is not None
    return score


@contextmanager
def changed(get, set_, value):
    before = get()
    set_(value)
    try:
        yield
    finally:
        set_(before)


def torch_state():
    return (
        torch.is_autocast_enabled("cpu"),
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_num_threads(),
        torch.get_rng_state().tolist(),
        random.getstate(),
        np.random.get_state()[1].tolist(),
    )


STATES = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "dtype": lambda: changed(torch.get_default_dtype, torch.set_default_dtype, torch.bfloat16),
    "device": lambda: torch.device("meta"),
    "inference": torch.inference_mode,
}


@pytest.mark.parametrize("state", STATES)
def test_the_score_and_the_callers_state_stay_the_same(load, state):
    expected = plain_score(*load.args)
    with STATES[state]():
        before = torch_state()
        judge = load()
        inside = judge.score(*PAIR).score
        assert torch_state() == before
    assert [inside, judge.score(*PAIR).score] == approx([expected] * 2, abs=1e-6)


def test_weights_are_not_sharded_under_the_callers_zero_3(load, monkeypatch):
    from transformers.integrations import deepspeed

    expected, config = plain_score(*load.args), SimpleNamespace(is_zero3=lambda: True)
    monkeypatch.setattr(deepspeed, "_hf_deepspeed_config_weak_ref", lambda: config)
    assert load().score(*PAIR).score == approx(expected, abs=1e-6)
    assert deepspeed.is_deepspeed_zero3_enabled()


def test_a_pickle_holds_no_weights_and_gives_the_same_verdict(load):
    judge = load()
    judge.name, verdict = "renamed", judge.score(*PAIR)
    pickled = pickle.dumps(judge)
    assert len(pickled) < 100_000
    for other in pickle.loads(pickled), copy.copy(judge):
        assert other.score(*PAIR) == verdict.model_copy(update={"judge": "renamed"})


def test_a_pickle_keeps_the_rubric_that_a_judge_was_put_under(smolvlm, any_digit_share):
    judge = sics.load_judge(smolvlm).under(load_rubric("dreambench-plus-subject"))
    assert pickle.loads(pickle.dumps(judge)).score(*PAIR) == judge.score(*PAIR)
