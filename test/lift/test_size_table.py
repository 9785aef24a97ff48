import numpy as np
import pytest

from ovmono3d_core.lift.size_table import read_table


@pytest.fixture
def prior(detector):
    return lambda prompt, sizes=(): detector.models.size_table.priors([prompt], dict(sizes)).rows(0)


def test_the_table_is_large_and_well_formed():
    names, entries = read_table()
    assert len(names) == len(set(names))
    assert len(np.unique(entries.log_size, axis=0)) >= 600
    assert (entries.log_size[:, 0] >= entries.log_size[:, 1]).all()
    assert (entries.scale_std > 0).all() and (entries.shape_std > 0).all()
    assert all(((column >= 0) & (column <= 1)).all() for column in (entries.on_ground, entries.upright))


@pytest.mark.parametrize(
    "spelling", ["Traffic Cone", "traffic_cone", "traffic-cone", "a traffic cone", "traffic cones"]
)
def test_spelling_does_not_matter(prior, spelling):
    assert np.hstack(prior(spelling)) == pytest.approx(np.hstack(prior("traffic cone")))


@pytest.mark.parametrize(
    ("prompt", "entry"),
    [
        ("red office chair", "office chair"),
        ("person wearing a hard hat", "person"),
        ("white van", "van"),
        ("toy chest", "chest"),
        ("glass dining table", "dining table"),
        ("orange shopping cart", "shopping cart"),
        ("metal folding chairs", "folding chair"),
        ("forklift carrying a pallet", "forklift"),
    ],
)
def test_an_unlisted_prompt_borrows_with_a_wider_std(prior, prompt, entry):
    assert prior(prompt).log_size == pytest.approx(prior(entry).log_size, abs=0.1)
    assert prior(prompt).scale_std > prior(entry).scale_std


def test_a_toy_is_small_and_an_unknown_word_could_be_any_size(prior):
    assert np.exp(prior("toy forklift").log_size).max() < 0.5
    assert np.exp(prior("red toy truck").log_size).max() < 0.5
    assert prior("zxqv").scale_std > 0.5


def test_given_sizes_override_the_table(prior):
    given = prior("Chair", {"chair": (0.1, 0.2, 0.3)})
    assert np.exp(given.log_size) == pytest.approx([0.1, 0.2, 0.3])
    assert given.scale_std < prior("chair").scale_std
