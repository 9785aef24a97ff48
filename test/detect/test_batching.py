import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from ovmono3d_core.detect.batching import BatchingExecutor
from ovmono3d_core.errors import InputError
from ovmono3d_core.samples import demo_frame

RGB, CAMERA = demo_frame()


@contextmanager
def busy(executor):
    """What is submitted in the block is all waiting when the first of it runs."""
    go = threading.Event()
    executor.submit(go.wait)
    try:
        yield
    finally:
        go.set()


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
    with BatchingExecutor(detector.timed) as executor, busy(executor):
        results = [executor.submit(detector.timed, *frame, None) for frame in frames]
        refused = executor.submit(detector.timed, RGB[:9], CAMERA, None)
        assert executor.submit(detector.timed, RGB, CAMERA, None).cancel()
    assert batches == [2, 1] and isinstance(refused.exception(), InputError)
    for frame, result in zip(frames, results, strict=True):
        together, alone = result.result()[0], detector(*frame)
        assert together.labels == alone.labels != []
        np.testing.assert_allclose(together.centers, alone.centers, atol=1e-3)


def test_a_frame_is_searched_again_if_the_prompts_change_after_its_batch(detector, batches):
    with BatchingExecutor(detector.timed) as executor, busy(executor):
        executor.submit(detector.timed, RGB, CAMERA, None)
        executor.submit(detector.configure, prompts=["bench"])
        later = executor.submit(detector.timed, RGB, CAMERA, None)
    assert batches == [2, 1] and set(later.result()[0].labels) == {"bench"}
