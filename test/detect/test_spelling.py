import pytest

from ovmono3d_core.detect.spelling import encode_spelling
from ovmono3d_core.lift.size_table import SizeTable, read_table


@pytest.fixture(scope="module")
def table():
    return SizeTable(encode_spelling, encode_spelling(read_table()[0]))


@pytest.mark.parametrize(
    ("prompt", "listed"),
    [
        ("wobbly red chair", "chair"),
        ("person wearing a hard hat", "person"),
        ("cup on a dining table", "cup"),
        ("refridgerator", "refrigerator"),
    ],
)
def test_an_unlisted_name_takes_the_size_of_its_subject(table, prompt, listed):
    borrowed, own = table.priors([prompt, listed], {}).log_size
    assert borrowed.mean() == pytest.approx(own.mean(), abs=0.25)


@pytest.mark.parametrize("prompt", ["zyzzyva", "椅子", ""])
def test_a_name_like_no_other_has_a_wide_std(table, prompt):
    assert table.priors([prompt], {}).scale_std > 0.5
