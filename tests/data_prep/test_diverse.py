import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sics.data_prep.curation.diverse import nearest_to_centres, read_prompts
from tests.helpers import read_lines, sics, write_rows


def test_each_cluster_gives_its_middle_however_small_it_is():
    random, groups = np.random.default_rng(0), []
    for size in [200, 100, *[3] * 18]:
        offsets = random.normal(size=(size, 16)) * 0.01
        groups.append(random.normal(size=16) + np.vstack([offsets, np.zeros(16), -offsets]))
    ends = np.cumsum(list(map(len, groups)))
    middles = [end - 1 - len(group) // 2 for end, group in zip(ends, groups, strict=True)]
    for seed in range(3):
        assert nearest_to_centres(np.vstack(groups), 20, seed) == middles


@pytest.mark.slow
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 2), min_size=1), st.integers(1, 9), st.integers())
def test_the_picks_are_distinct_and_as_many_as_possible(points, count, seed):
    picks = nearest_to_centres(np.array(points, np.float32), count, seed)
    assert len({points[index] for index in picks}) == len(picks) == min(count, len(set(points)))


@pytest.mark.slow
def test_a_prompts_vector_is_its_mean_state_in_any_batch(embedder, monkeypatch):
    import torch
    import transformers

    from sics.data_prep.curation.embedding import PromptEmbedder

    prompts = ["a cat", "a dog on a beach " * 40, "robots"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(embedder)
    model = transformers.AutoModel.from_pretrained(embedder)
    rounded = PromptEmbedder(str(embedder))(prompts)
    monkeypatch.setattr("sics.data_prep.curation.embedding.quantise", lambda model: None)
    exact = PromptEmbedder(str(embedder))(prompts)
    assert 0 < np.abs(rounded - exact).max() < 0.01
    for prompt, vector in zip(prompts, exact, strict=True):
        tokens = tokenizer(prompt, truncation=True, max_length=64, return_tensors="pt")
        mean = model(**tokens).last_hidden_state[0].mean(0).detach()
        torch.testing.assert_close(torch.tensor(vector), mean / mean.norm())


@pytest.fixture
def select(embedder, tmp_path):
    def run(rows, *flags):
        write_rows(tmp_path / "in.jsonl", [{"id": n} | row for n, row in enumerate(rows)])
        return sics("data", "select", "in.jsonl", f"--embedder={embedder}", *flags, cwd=tmp_path)

    return run


def test_each_track_gives_its_share_from_its_best_prompts(select, tmp_path):
    rows = [
        {"prompt": letter * length, "track": track, "track_score": score}
        for track in ("style", "entity")
        for letter, score in [("a", 9), ("b", 2), ("c", 9)]
        for length in range(20, 25)
    ]

    def picked(*flags):
        assert select(rows, "--out=out.jsonl", *flags).returncode == 0
        return [row["track"][0] + row["prompt"][0] for row in read_lines(tmp_path / "out.jsonl")]

    assert picked("--diverse=3") == ["sa", "sb", "sc", "ea", "eb", "ec"]
    best = ["sa", "sc", "ea", "ec"]
    assert (
        picked("--diverse=2", "--best=10") == picked("--diverse=2", "--min=track_score=5") == best
    )


def test_a_suite_has_the_same_rows_in_each_language_and_is_not_replaced_by_accident(
    select, tmp_path
):
    rows = [{"prompt": p, "track": "style", "translations": {"zh": f"图{p}"}} for p in "abb"]
    rows += [{"prompt": "c", "track": "style"}, {"prompt": "d", "track": "original"}, {}]
    assert "missing translation" in select(rows, "--diverse=5", "--out=suite").stderr

    def suite():
        files = (tmp_path / "suite").rglob("*.jsonl")
        return {f"{f.parent.name}/{f.stem}": [r["prompt"] for r in read_lines(f)] for f in files}

    assert suite() == {"en/style": ["a", "b"], "zh/style": ["图a", "图b"]}
    other = [{"prompt": "e", "track": "Long text"}]
    assert "--overwrite" in select(other, "--diverse=5", "--out=suite").stderr
    assert select(other, "--diverse=5", "--out=suite", "--overwrite").returncode == 0
    assert suite() == {"en/long_text": ["e"]}


@pytest.mark.parametrize(
    ("row", "flags", "message"),
    [
        ({}, [], 'has no "prompt"'),
        ({"prompt": "a"}, ["--best=5"], "in.jsonl:1: --best needs"),
        ({"prompt": "a"}, ["--count=5"], "cannot go with --count"),
        ({"prompt": "a"}, ["--out=suite"], "prism/entity.jsonl"),
        ({"prompt": "a", "track": "style", "translations": {"../x": "b"}}, ["--out=suite"], '"zh"'),
    ],
)
def test_what_cannot_be_picked_is_refused(select, row, flags, message, tmp_path):
    result = select([row], "--diverse=1", "--out=out.jsonl", *flags)
    assert result.returncode == 2 and message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_prompts_that_the_embedder_cannot_read_get_a_warning(select):
    result = select([{"prompt": "猫"}, {"prompt": "狗"}], "--diverse=1", "--out=out.jsonl")
    assert "multilingual --embedder" in result.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.txt", '\ufeff\r\nA cat, asleep\r\nA "dog"\r\n'),
        ("p.jsonl", '\n{"prompt": "A cat, asleep"}\n{"prompt": "A \\"dog\\""}'),
        ("p.csv", 'Prompt;Category\nA cat, asleep;pets\n"A ""dog""";pets'),
    ],
)
def test_a_list_of_prompts_needs_no_ids(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    rows = read_prompts(tmp_path / name)
    assert [(row.id, row.prompt) for row in rows] == [("2", "A cat, asleep"), ("3", 'A "dog"')]
