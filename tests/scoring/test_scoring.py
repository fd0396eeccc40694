"""The scoring run: what it saves, and what it keeps."""

import errno
import hashlib
import os
import re
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from PIL import Image

import sics
from sics.images import fingerprints
from sics.io.cache import verdicts_file, verdicts_folder
from sics.scoring import runner
from sics.scoring.cache import VerdictCache
from sics.vlm import quantization
from sics.vlm.generation import PrefixCachedBatch
from sics.vlm.processing import InputBuilder
from tests.endpoint import in_turn, says
from tests.helpers import pair_rows, picture, write_rows


class Counting(sics.Judge):
    """Scores a pair by its last image's first pixel."""

    name, identity, max_pixels, batch_size = "counting", "counting", 10**6, 2

    def __init__(self, fails_after=None):
        self.judged, self.fails_after = 0, fails_after

    def judge_batch(self, pairs, explain):
        if self.judged == self.fails_after:
            raise KeyboardInterrupt
        self.judged += len(pairs)
        return [sics.Verdict(score=pair.generated.getpixel((0, 0))[0]) for pair in pairs]


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    """Three references, whose pairs are not side by side."""
    monkeypatch.setenv("SICS_CACHE", str(tmp_path / "cache"))
    rows = sorted(pair_rows(tmp_path, subjects=3, each=4), key=lambda row: row["id"][-1])
    return sics.read_pairs(write_rows(tmp_path / "pairs.jsonl", rows))


def judged(pairs, **options):
    sics.score_pairs(judge := Counting(), pairs, **options)
    return judge.judged


def test_a_stopped_run_loses_only_what_was_in_flight(pairs):
    with pytest.raises(KeyboardInterrupt):
        sics.score_pairs(Counting(fails_after=8), pairs)
    assert judged(pairs) == 4
    assert sics.score_pairs(Counting(), pairs) == sics.score_pairs(Counting(), pairs, cache=False)


def test_the_cache_follows_content_and_shape_and_not_names(pairs, tmp_path):
    assert [judged(pairs), judged(pairs), judged(pairs, cache=False)] == [12, 0, 12]
    pairs[0].generated = pairs[0].generated.rename(tmp_path / "misnamed.jpg")
    assert judged(pairs) == 0
    for size in [(8, 2), (2, 8)]:
        Image.new("RGB", size).save(pairs[1].generated)
        assert judged(pairs) == 1
    assert judged(pairs, explain=True) == 12


@pytest.mark.slow
def test_a_judges_identity_covers_its_weights_rubric_and_settings(judge, train, qwen, tmp_path):
    (rubric := tmp_path / "other.yaml").write_text(
        "{name: sics, text: Alike, roles: {reference: A, generated: B}, scale: [0, 5]}"
    )
    judges = [
        sics.load_judge(judge),
        sics.load_judge(judge, precision="bf16"),
        sics.load_judge(train(max_steps=2)),
        sics.load_judge(qwen),
        sics.load_judge(qwen, rubric=rubric),
    ]
    assert len({variant.identity for variant in judges}) == len(judges)
    assert (
        sics.load_judge(shutil.copytree(judge, tmp_path / "moved")).identity == judges[0].identity
    )


def test_two_runs_share_a_cache_at_once(pairs, caplog):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(judged, [pairs[:6], pairs[6:]])) == [6, 6]
    assert (judged(pairs), caplog.text) == (0, "")


def cached_files():
    return sorted(verdicts_folder().glob("*/*.json"))


@pytest.mark.parametrize("content", [b'{"score": 1', b"{}", b"", b"7", b"\0\0", b"\xff\xfe"])
def test_a_damaged_entry_is_computed_again_and_the_others_are_kept(pairs, content):
    whole = sics.score_pairs(Counting(), pairs)
    cached_files()[3].write_bytes(content)
    assert [judged(pairs), judged(pairs)] == [1, 0]
    assert sics.score_pairs(Counting(), pairs) == whole


@pytest.fixture
def database(pairs, monkeypatch):
    """A connection to the cache of an earlier release, which has a verdict for each pair."""
    verdicts_file().parent.mkdir()
    with closing(sqlite3.connect(verdicts_file(), isolation_level=None)) as connection:
        connection.execute("CREATE TABLE verdicts (key TEXT PRIMARY KEY, verdict TEXT)")

        def put(_, key, verdict):
            connection.execute(
                "INSERT INTO verdicts VALUES (?, ?)", (key, verdict.model_dump_json())
            )

        with monkeypatch.context() as patch:
            patch.setattr(VerdictCache, "put", put)
            judged(pairs)
        yield connection


def test_an_earlier_cache_is_read_with_no_lock_and_is_not_changed(pairs, database):
    database.execute("UPDATE verdicts SET verdict = CAST(x'fffe' AS TEXT) WHERE rowid = 3")
    before = verdicts_file().read_bytes()
    database.execute("BEGIN EXCLUSIVE")
    assert [judged(pairs), judged(pairs)] == [1, 0]
    assert verdicts_file().read_bytes() == before


def test_an_earlier_cache_whose_writer_was_killed_opens_whole(pairs, database, monkeypatch):
    database.execute("PRAGMA cache_size = 1")
    database.execute("BEGIN")
    database.execute("UPDATE verdicts SET verdict = zeroblob(50000)")
    left = shutil.copytree(verdicts_file().parent, verdicts_file().parent.with_name("a?b #1"))
    monkeypatch.setenv("SICS_CACHE", str(left))
    assert judged(pairs) == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"not a database" * 100,
        lambda content: content[: len(content) // 2],
        lambda content: content[:4096] + b"\xff" * (len(content) - 4096),
        lambda content: content.replace(b"CREATE TABLE", b"CREATE \xff\xfeBLE"),
        lambda content: content.replace(b"verdict TEXT", b"verdicx TEXT"),
    ],
    ids=["header", "cut off", "pages", "schema", "column"],
)
def test_a_damaged_earlier_cache_is_reported_and_left_as_it_is(pairs, database, damage, caplog):
    verdicts_file().write_bytes(damaged := damage(verdicts_file().read_bytes()))
    assert [judged(pairs), judged(pairs)] == [12, 0]
    assert caplog.text.count("cannot read all of") == 1
    assert verdicts_file().read_bytes() == damaged


def test_a_cache_on_a_full_disk_still_answers(pairs, monkeypatch, caplog):
    judged(pairs[2:])

    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "replace", full)
    assert [judged(pairs), judged(pairs)] == [2, 2]
    assert caplog.text.count("new verdicts are not saved") == 1
    assert sorted(verdicts_folder().glob("*/*")) == cached_files()


def test_a_cache_that_cannot_be_opened_is_left_out(pairs, caplog):
    verdicts_folder().parent.touch()
    assert judged(pairs) == 12
    assert "new verdicts are not saved" in caplog.text


def test_a_cut_off_or_missing_file_is_an_error_on_its_row_alone(pairs):
    whole = sics.score_pairs(Counting(), pairs)
    pairs[1].generated.write_bytes(pairs[1].generated.read_bytes()[:80])
    pairs[2].generated.unlink()
    rows = sics.score_pairs(Counting(), pairs)
    assert [rows[0], *rows[3:]] == [whole[0], *whole[3:]]
    assert rows[1].score is rows[2].score is None
    assert "cannot be read" in rows[1].error and "does not exist" in rows[2].error


@pytest.mark.parametrize(
    "kind", ["own", "lite", "dinov2", pytest.param("judge", marks=pytest.mark.slow), "mock"]
)
def test_each_file_is_read_once_and_hashed_once(kind, tmp_path, request, monkeypatch):
    source = {"own": Counting, "lite": "lite"}.get(kind) or request.getfixturevalue(kind)
    if kind == "lite":
        request.getfixturevalue("siglip")
    if kind == "mock":
        in_turn(source, says('{"score": 4}'))
    judge = sics.load_judge(getattr(source, "url", source))
    monkeypatch.setenv("SICS_CACHE", str(tmp_path / "cache"))
    # Each generated image comes again after more files than the runner would keep by recency.
    files = [tmp_path / f"{index}.png" for index in range(22)]
    for index, file in enumerate(files):
        picture(index, (56, 56)).save(file)
    pairs = [
        sics.Pair(id=f"{reference} {generated}", reference=reference, generated=generated)
        for reference in files[:2]
        for generated in files[1:]
    ]
    load, hashing = Mock(wraps=runner.load_reference), Mock(wraps=hashlib)
    monkeypatch.setattr(runner, "load_reference", load)
    monkeypatch.setattr(fingerprints, "hashlib", hashing)
    assert all(row.score is not None for row in sics.score_pairs(judge, pairs, work="one"))
    assert (len(load.mock_calls), len(hashing.sha256.mock_calls)) == (22, 22)


def test_a_judge_that_skips_a_pair_of_its_batch_stops_the_run(pairs):
    judge = Counting()
    judge.judge_batch = lambda pairs, explain: [1] * (len(pairs) - 1)
    with pytest.raises(ValueError, match="shorter"):
        sics.score_pairs(judge, pairs)


@pytest.mark.slow
def test_each_image_is_encoded_once_and_each_reference_is_read_once(pairs, judge, monkeypatch):
    calls, prepare, prefix = [], InputBuilder.prepare, PrefixCachedBatch.prefix
    monkeypatch.setattr(InputBuilder, "prepare", lambda *a: calls.append("image") or prepare(*a))
    monkeypatch.setattr(
        PrefixCachedBatch, "prefix", lambda *a: calls.append("prefix") or prefix(*a)
    )
    rows = sics.score_pairs(sics.load_judge(judge), pairs, explain=True)
    assert [row.id for row in rows] == [pair.id for pair in pairs]
    assert (calls.count("image"), calls.count("prefix")) == (15, 3)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_the_tower_gives_the_same_in_a_gpus_batches_and_nearly_so_in_int8(
    pairs, family, request, monkeypatch, any_digit_share
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # so that the rest stays in fp32
    monkeypatch.setattr(quantization, "_FIRST_BLOCK", re.compile("none"))

    def scores(pass_size=1, **options):
        judge = sics.load_judge(request.getfixturevalue(family), **options)
        judge._engine.encode.pass_size = pass_size
        return [row.score for row in sics.score_pairs(judge, pairs, cache=False)]

    assert scores(pass_size=8) == pytest.approx(scores(), abs=1e-4)
    assert scores() != scores(precision="int8") == pytest.approx(scores(), abs=0.1)


@pytest.mark.parametrize(
    "kind",
    [
        "lite",
        "dinov2",
        pytest.param("judge", marks=pytest.mark.slow),
        pytest.param("explaining_judge", marks=pytest.mark.slow),
        "mock",
    ],
)
def test_an_explained_verdict_answers_the_plain_question(kind, pairs, siglip, request):
    source = kind if kind in ("lite", "dinov2") else request.getfixturevalue(kind)
    if kind == "mock":
        in_turn(source, says('{"score": 4}'))
    judge, pairs = sics.load_judge(getattr(source, "url", source)), pairs[:2]
    plain = sics.score_pairs(judge, pairs, cache=False)
    explained = sics.score_pairs(judge, pairs, explain=True, work="one")
    assert (explained != plain) == (kind in ("lite", "judge"))
    judge.judge_batch = None  # any call would now fail
    assert sics.score_pairs(judge, pairs, work="one") == plain


def test_an_own_judge_is_asked_again_unless_it_says_that_explaining_keeps_its_score(pairs):
    class Steady(Counting):
        explain_adds = ()

    assert judged(pairs, explain=True) == 12
    sics.score_pairs(steady := Steady(), pairs)
    assert (steady.judged, judged(pairs)) == (0, 12)


@pytest.mark.parametrize(
    ("precision", "native"), [("bf16", False), ("bf16", True), ("int8", False)]
)
def test_a_precision_that_the_cpu_emulates_is_warned_of(
    precision, native, qwen, monkeypatch, caplog
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    sics.load_judge(qwen, device="cpu", precision=precision)
    assert ("many times slower" in caplog.text) == (precision == "bf16" and not native)
