import cv2

from ovmono3d_core import Camera, samples


def test_a_small_frame_finds_most_of_what_a_large_one_does(detector):
    detector.prompts = "motorcycle, bench, cardboard box, cup, spoon, saucer, human face, flag, cat, shelf"
    counts = dict.fromkeys([640, 320], 0)
    for rgb, _ in samples.vga_frames():
        for width in counts:
            height = width * 3 // 4
            camera = Camera([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]], width, height)
            frame = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
            counts[width] += len(detector(frame, camera))
    assert counts[320] >= 0.8 * counts[640] > 5
