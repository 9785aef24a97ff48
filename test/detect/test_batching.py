import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from ovmono3d_core import Detector
from ovmono3d_core.detect.batching import BatchingExecutor
from ovmono3d_core.errors import InputError
from ovmono3d_core.samples import demo_frame

RGB, CAMERA = demo_frame()


@contextmanager
def held(detector, threads):
    """An executor that runs what the block submits only once it is all waiting, in so many threads."""
    gates = [threading.Event(), threading.Event()]
    with BatchingExecutor(detector.timed) as executor:
        for gate in gates:
            executor.submit(gate.wait)
        try:
            yield executor
            for gate in gates[:threads]:
                gate.set()
            executor.submit(int).result()
        finally:
            for gate in gates:
                gate.set()


@pytest.fixture
def batches(detector, monkeypatch):
    """The number of views in each run of the 2D network."""
    sizes, find = [], detector.models.detector2d.find

    def counted(rgb, views, queries):
        sizes.append(len(views))
        return find(rgb, views, queries)

    monkeypatch.setattr(detector.models.detector2d, "find", counted)
    detector.prompts = ["motorcycle", "bench"]
    return sizes


def test_waiting_frames_share_a_batch_and_get_their_own_boxes(detector, batches):
    upside_down = np.ascontiguousarray(RGB[::-1]), CAMERA.mounted(None, 0, 180)
    narrow = np.ascontiguousarray(RGB[:, :600]), replace(CAMERA, width=600)
    frames = [(RGB, CAMERA), narrow, upside_down]
    with held(detector, threads=2) as executor:
        results = [executor.submit(detector.timed, *frame, None) for frame in frames]
        refused = executor.submit(detector.timed, RGB[:9], CAMERA, None)
        assert executor.submit(detector.timed, RGB, CAMERA, None).cancel()
    assert sorted(batches) == [1, 2] and isinstance(refused.exception(), InputError)
    for frame, result in zip(frames, results, strict=True):
        together, alone = result.result()[0], detector(*frame)
        assert together.labels == alone.labels != []
        np.testing.assert_allclose(together.centers, alone.centers, atol=1e-3)


def test_a_frame_is_searched_again_if_the_prompts_change_after_its_batch(detector, batches):
    with held(detector, threads=1) as executor:
        executor.submit(detector.timed, RGB, CAMERA, None)
        executor.submit(detector.configure, prompts=["bench"])
        later = executor.submit(detector.timed, RGB, CAMERA, None)
    assert batches == [2, 1] and set(later.result()[0].labels) == {"bench"}


def test_a_frame_is_searched_while_another_is_lifted_and_outlives_close(monkeypatch):
    detector = Detector(["motorcycle"])
    lifter, both = detector.models.lifter, threading.Barrier(2, detector.close, timeout=60)

    def lift_together(seen):
        both.wait()
        return lifter(seen)

    monkeypatch.setattr(detector.models, "lifter", lift_together)
    with BatchingExecutor(detector.timed) as executor:
        results = [executor.submit(detector, RGB, CAMERA) for _ in range(2)]
    first, second = (result.result() for result in results)
    assert first.labels == second.labels != []
    np.testing.assert_array_equal(first.centers, second.centers)
