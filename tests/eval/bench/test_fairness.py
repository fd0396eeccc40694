"""What is counted and never scored, which ranks are tied, and what is refused."""

import json

import pytest
from PIL import Image, ImageOps
from pytest import approx

from sics.eval.bench import run as bench_run
from sics.eval.bench.suites import SUITES
from sics.images.fingerprints import fingerprint
from sics.judge_folder import SeenData, TrainedOn
from tests.eval.bench.runs import (
    NO_SCORE,
    bench,
    coloured,
    custom_suite,
    outputs,
    refusal,
    save,
    score_by_colour,
)
from tests.helpers import picture, sics, textured, write_rows


@pytest.fixture
def run(mock, tmp_path):
    def run(*models, subjects=4, status=0, overwrite=True):
        flags = [f"--judge={mock.url}", "--outputs", *(tmp_path / name for name in models)]
        data = custom_suite(tmp_path / "data", subjects)
        flags += ["--overwrite"] if overwrite else []
        return bench("custom", data, tmp_path / "out", *flags, status=status)

    return run


def test_missing_broken_and_unscored_images_are_counted_and_in_no_mean(run, mock, tmp_path):
    score_by_colour(mock)
    outputs(tmp_path / "whole", [[2, 2], [2, 0], [0, 0], [0, 1]])
    folder = outputs(tmp_path / "gaps", [[1, 1], [1, None], [NO_SCORE, None], [None, None]])
    (folder / "s1/1_0.png").write_text("not an image")
    board = run("gaps", "whole", status=3)
    gaps = board["models"]["gaps"]
    assert [gaps[n] for n in ("expected", "n", "missing", "broken", "unscored")] == [8, 3, 3, 1, 1]
    assert (gaps["sp"], board["models"]["whole"]["sp"]) == approx((0.2, 0.175))
    common = {name: standing["sp"] for name, standing in board["common"]["models"].items()}
    assert (board["common"]["cases"], list(common)) == (3, ["whole", "gaps"])
    assert common == approx({"whole": 0.4, "gaps": 0.2})
    assert list(board["models"]) == ["whole", "gaps"]


def test_a_model_gains_no_rank_by_leaving_out_its_hard_cases(run, mock, tmp_path):
    score_by_colour(mock)
    outputs(tmp_path / "honest", [[5, 0]] * 6)
    outputs(tmp_path / "picky", [[4, None]] * 6)
    models = run("picky", "honest", subjects=6, status=3)["models"]
    assert [(name, m["rank"], m["sp"]) for name, m in models.items()] == [
        ("honest", 1, approx(0.5)),
        ("picky", 2, approx(0.8)),
    ]
    outputs(tmp_path / "apart", [[None, 5]] * 6)
    assert [m["rank"] for m in run("picky", "apart", subjects=6, status=3)["models"].values()] == [
        None,
        None,
    ]


def test_a_model_that_takes_most_cases_out_of_the_ranks_is_named(run, mock, tmp_path):
    score_by_colour(mock)
    outputs(tmp_path / "whole", [[3, 4]] * 4)
    outputs(tmp_path / "nearly", [[2, 2]] * 3 + [[2, None]])
    outputs(tmp_path / "begun", [[5, 5]])
    board = run("whole", "nearly", "begun", status=3)
    warning = (
        "The ranks of all models rest on only 2 of 8 cases, because begun has 2, nearly has 7."
    )
    assert any(note.startswith(warning) for note in board["notes"])
    assert f'role="alert">{warning}' in (tmp_path / "out/report.html").read_text()


def test_a_model_gains_no_rank_from_images_that_the_judge_has_seen(
    run, mock, tmp_path, monkeypatch
):
    score_by_colour(mock)
    outputs(tmp_path / "new", [[2, 2]] * 6)
    taught = outputs(tmp_path / "taught", [[5, 1]] * 6)
    seen = SeenData(images=[fingerprint(Image.open(taught / "s0/0_0.png"))])
    trained = TrainedOn(subjects=[], images=[], validation=seen)
    monkeypatch.setattr(bench_run, "trained_on", lambda judge: trained)
    assert [(n, m["rank"]) for n, m in run("taught", "new", subjects=6)["models"].items()] == [
        ("new", 1),
        ("taught", 2),
    ]


def test_a_copier_has_the_published_score_and_not_the_first_rank(mock, tmp_path):
    score_by_colour(mock)
    data = custom_suite(tmp_path / "data", subjects=6, each=1)
    for subject in range(6):
        (reference := textured(subject)).paste((100, 0, 0), (0, 0, 12, 12))  # the judge reads a 5
        save(data / f"s{subject}.png", reference)
        save(tmp_path / f"copier/s{subject}/0_0.png", reference)
    folders = tmp_path / "copier", outputs(tmp_path / "honest", [[3]] * 6)
    words = ["custom", data, tmp_path / "out", f"--judge={mock.url}", "--outputs", *folders]
    board = bench(*words)
    assert [(n, m["rank"], m["sp"], m["sp_original"]) for n, m in board["models"].items()] == [
        ("honest", 1, approx(0.6), approx(0.6)),
        ("copier", 2, 1, 0),
    ]
    assert next(iter(bench(*words, "--allow-copies")["models"])) == "copier"


@pytest.mark.parametrize("name", sorted(SUITES.keys() - {"prism"}))
def test_every_suite_with_references_ranks_by_a_metric_without_copies(name):
    suite, first = SUITES[name].without_copies(), SUITES[name].ranked_by[0]
    assert suite.ranked_by[0] == f"{first}_original" and first in suite.metrics
    assert suite.without_copies() == suite


@pytest.mark.slow
def test_a_lead_that_is_barely_clear_for_two_models_is_a_tie_among_many(run, mock, tmp_path):
    score_by_colour(mock)
    outputs(tmp_path / "a", [[4, 4]] * 7 + [[3, 3]] * 4 + [[2, 2]])
    for name in "bcdef":
        outputs(tmp_path / name, [[3, 3]] * 12)
    assert run("a", "b", subjects=12)["models"]["b"]["rank"] == 2
    assert run(*"abcdef", subjects=12)["models"]["b"]["rank"] == 1


def test_a_model_with_no_score_at_all_has_no_rank(run, mock, tmp_path):
    score_by_colour(mock)
    outputs(tmp_path / "good", [[3, 4]] * 4)
    outputs(tmp_path / "mute", [[NO_SCORE, NO_SCORE]] * 4)
    standings = run("mute", "good", status=3)["models"]
    assert [(name, standing["rank"]) for name, standing in standings.items()] == [
        ("good", 1),
        ("mute", None),
    ]
    assert run("mute", status=3)["ranked_by"] is None


@pytest.mark.slow
def test_ranks_that_subjects_cannot_tell_apart_are_tied(run, mock, tmp_path):
    score_by_colour(mock)
    outputs(tmp_path / "a", [[5, 5], [3, 3]] * 5 + [[5, 5], [4, 4]])
    outputs(tmp_path / "b", [[3, 3], [5, 5]] * 6)
    outputs(tmp_path / "c", [[1, 2], [0, 1]] * 6)
    board = run("c", "b", "a", subjects=12)
    assert [
        (name, standing["rank"], standing["tied_with"])
        for name, standing in board["models"].items()
    ] == [
        ("a", 1, ["b"]),
        ("b", 1, ["a"]),
        ("c", 3, []),
    ]
    low, high = board["models"]["b"]["intervals"]["sp"]
    # Twelve subjects, 0.2 either side of 0.8. Resampling its 24 images would give 0.08.
    assert (high - low) / 2 == approx(0.13, abs=0.02) and board["common"] is None
    assert {path.suffix for path in (tmp_path / "out/tables").glob("leaderboard.*")} == {
        ".md",
        ".csv",
        ".tex",
    }


def test_two_subjects_put_no_model_ahead(run, mock, tmp_path):
    score_by_colour(mock)
    outputs(tmp_path / "few", [[5, 5], [5, 5]])
    outputs(tmp_path / "all", [[0, 1]] * 4)
    assert run("few", "all", status=3)["models"]["few"]["tied_with"] == ["all"]


def test_a_second_run_asks_nothing_and_a_new_model_only_its_own(run, mock, tmp_path):
    requests = score_by_colour(mock)
    outputs(tmp_path / "a", [[1, 2]] * 4)
    outputs(tmp_path / "b", [[3, 4]] * 4)
    first = run("a")
    assert run("a", overwrite=False) == first and len(requests) == 8
    assert list(run("a", "b", overwrite=False)["models"]) == ["b", "a"] and len(requests) == 16
    assert "not trained for sics" in first["notes"][0] and first["rubrics"] == ["sics"]


def test_any_extension_works_and_unmatched_files_and_copies_are_counted(mock, tmp_path):
    data, folder = custom_suite(tmp_path / "data", subjects=2), tmp_path / "m"
    coloured(folder / "S0/0_0.JPG", 1)
    coloured(folder / "s0/1.png", 1)
    save(folder / "s1/0_0.jpg", ImageOps.mirror(picture(1)).resize((200, 200)))
    save(folder / "s1/1_0.png", picture(0))
    coloured(folder / "s1/grid.png", 1)
    for name in (".DS_Store", "s0/._0_0.png", "log.txt"):
        (folder / name).write_text("x")
    result = sics("bench", "custom", f"--data={data}", f"--outputs={folder}", "--check")
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1].split() == ["m", "1", "4", "0", "0", "1", "1"]
    (folder / "s0/1.png").unlink()
    result = sics("bench", "custom", f"--data={data}", f"--outputs={folder}", "--check")
    assert result.returncode == 3 and str(folder / "s0/1_0.png") in result.stderr


def test_a_wrong_layout_names_a_path_that_was_expected_and_one_that_was_found(dsh_data, tmp_path):
    unmatched = coloured(tmp_path / "m/images/cat_00.png", 1)
    said = refusal("dsh", f"--data={dsh_data}", f"--outputs={tmp_path}/m", f"--out={tmp_path}/out")
    assert f"expected {tmp_path}/m/cat/0_0.png, and found {unmatched}" in said
    for suite in ("dsh", "dreambench", "dreambench-plus", "osbench", "prism", "lithe", "custom"):
        assert f"found {unmatched}" in refusal(suite, f"--data={tmp_path}/m", "--check")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("path", ["../private.png", "{}/private.png", "link.png"])
def test_a_path_in_a_manifest_cannot_leave_the_data_folder(path, dsh_data):
    folder = dsh_data / "DSH-bench_data"
    (folder / "link.png").symlink_to(save(dsh_data / "private.png", picture(0)))
    path, manifest = path.format(dsh_data), dsh_data / "data/DSH-Bench_image_info.json"
    manifest.write_text(manifest.read_text().replace('"images/cat.jpg"', json.dumps(path)))
    write_rows(folder / "cases.jsonl", [{"reference": path}])
    assert "leads outside" in refusal("dsh", f"--data={dsh_data}", "--check")
    assert "leads outside" in refusal("custom", f"--data={folder}", "--check")


def test_a_case_cannot_name_an_output_outside_its_folder(tmp_path):
    data = custom_suite(tmp_path, subjects=1, each=1, id="../x")
    assert "inside an output folder" in refusal("custom", f"--data={data}", "--check")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--metrics=sp,clip", "has no 'clip'"),
        ("--only=scene=n9", "Use: n0, n1"),
        ("--by=colour", "They have: subject, scene"),
        ("--metrics=pf", "Name a checkpoint with --clip"),
        ("--language=zh", "one language"),
    ],
)
def test_bad_flags_are_refused_before_any_request(flag, cause, mock, tmp_path):
    requests, data = score_by_colour(mock), custom_suite(tmp_path / "data")
    flags = [f"--outputs={outputs(tmp_path / 'm', [[1, 1]])}", f"--judge={mock.url}", flag]
    assert cause in refusal("custom", f"--data={data}", f"--out={tmp_path}/out", *flags)
    assert not requests
