from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sics import Pair, read_pairs
from sics.data_prep.sft.split import split_pairs
from sics.data_prep.synthetic.toy_shapes import draw_sample


def split_of(subjects, seed):
    """Each subject has a pair of its own images, and one for each shared image that it lists."""
    pairs = [
        Pair(id=f"{s}-{i}", subject=s, reference=f"own-{s}", generated=str(image))
        for s, shared in enumerate(subjects)
        for i, image in enumerate([f"own-{s}", *shared])
    ]
    prints = {image: image.name for pair in pairs for image in pair.images}
    return pairs, split_pairs(pairs, prints, validation_share=0.1, test_share=0.2, seed=seed)


@given(st.lists(st.lists(st.integers(0, 9), max_size=8), min_size=3, max_size=12), st.integers())
def test_splits_share_no_subject_or_image_and_every_pair_is_accounted_for(subjects, seed):
    pairs, split = split_of(subjects, seed)
    parts = [split.train, split.validation, split.test]
    assert all(parts)
    for one, other in combinations(parts, 2):
        assert {p.subject for p in one}.isdisjoint(p.subject for p in other)
        assert {i for p in one for i in p.images}.isdisjoint(i for p in other for i in p.images)
    placed = [p.id for part in parts for p in part] + [i for x in split.dropped.values() for i in x]
    assert sorted(placed) == sorted(pair.id for pair in pairs)


def test_the_seed_decides_the_subjects_and_the_shares_their_number():
    first, again, other = (split_of([[]] * 30, seed)[1] for seed in (0, 0, 1))
    assert first == again != other
    assert (len(first.train), len(first.validation), len(first.test)) == (21, 3, 6)


@pytest.mark.slow
def test_the_sample_is_seeded_covers_the_scale_and_reuses_its_images(tmp_path):
    first, again = (draw_sample(tmp_path / name, subjects=8) for name in "ab")
    assert first.read_text() == again.read_text()
    pairs = read_pairs(first)
    assert {pair.ratings[0].score for pair in pairs} == set(range(6))
    assert {pair.ratings[0].source for pair in pairs} == {"constructed"}
    uses = Counter(image for pair in pairs for image in pair.images)
    assert all(map(Path.exists, uses)) and min(uses.values()) > 1
