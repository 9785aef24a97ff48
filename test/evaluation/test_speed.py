"""What `bench` counts. Nothing here is timed against a limit."""

import pytest

from ovmono3d_core import samples
from ovmono3d_core.evaluation.speed.floors import frame_operations
from ovmono3d_core.evaluation.speed.turns import FLAT, WHOLE, Peer, take_turns


def test_the_floor_counts_the_detectors_products(detector):
    if detector.backend != "openvino":
        pytest.skip("floors are for the CPU")
    tokens, width = 24 * 14 + 1, 768  # of 1280x720
    layer = tokens * 12 * width**2 + 2 * tokens**2 * width
    ends = (tokens - 1) * width * (3 * 32**2 + 2 * width + 4 + 2 + 512)
    counted = frame_operations(detector._models.finder.folder, (1280, 720), 1, 5)
    assert counted == 2 * (12 * layer + ends)


def test_each_contender_gets_its_turns_and_the_networks_are_part_of_the_frame(detector):
    detector.configure(prompts=samples.BENCH_PROMPTS, score_threshold=0, max_detections=10)
    turns = take_turns(detector, [Peer("quick", len), Peer("slow", len, every=2)], 2)
    assert {name: len(times) for name, times in turns.seconds.items()} == {
        WHOLE: 2,
        FLAT: 2,
        "quick": 2,
        "slow": 1,
    }
    assert turns.objects == [10, 10] and 0 < turns.outside_share < 1
    assert detector._models.finder.folder in turns.inside
