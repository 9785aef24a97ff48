"""What `bench` counts. Nothing here is timed against a limit."""

import pytest
import torch

from ovmono3d_core import samples
from ovmono3d_core.engines.openvino.library import EXACT, core
from ovmono3d_core.evaluation.speed import video
from ovmono3d_core.evaluation.speed.convert import to_openvino
from ovmono3d_core.evaluation.speed.floors import frame_operations
from ovmono3d_core.evaluation.speed.turns import FLAT, WHOLE, Peer, take_turns


def test_the_floor_counts_the_detectors_products(detector):
    if detector.backend != "openvino":
        pytest.skip("floors are for the CPU")
    tokens, width = 24 * 14 + 1, 768  # of 1280x720
    layer = tokens * 12 * width**2 + 2 * tokens**2 * width
    ends = (tokens - 1) * width * (3 * 32**2 + 2 * width + 4)
    counted = frame_operations(detector.models.detector2d.folder, (1280, 720), 1, 5)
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
    assert detector.models.detector2d.folder in turns.inside


def test_the_bundled_clip_is_followed_between_key_frames_and_a_peer_sees_all_of_it(detector):
    detector.prompts, seen = "motorcycle", []
    times = video.time_video(detector.stream(), [Peer("peer", seen.append)], list(video.bundled_clip(12)))
    assert times.key_frames == 2 and times.objects >= 1 and len(seen) == 13
    assert video.report(times)[video.STREAM]["ratio"] == 1


def test_a_peers_module_converts_with_the_installed_torch():
    layer, example = torch.nn.Linear(3, 2).eval().requires_grad_(False), torch.ones(1, 3)
    compiled = core().compile_model(to_openvino(layer, example), "CPU", EXACT)
    assert compiled(example.numpy())[0] == pytest.approx(layer(example).numpy(), abs=1e-5)
