"""Label the first half of a video with poses, fine-tune on it, and measure single frames of the second half.

Usage: python benchmarks/labelling.py ../shared/data/kitchen/video.json OUTPUT [KEY=VALUE ...]

The labels use no depth. The measure is the median of |z / truth - 1| over the mugs and books that are wholly
in view, where the truth is the median depth of the box's middle ninth, plus half the thing's thickness.
"""

import sys
from pathlib import Path

import numpy as np

from ovmono3d_core import Detector
from ovmono3d_core.cli.main import main as ovmono3d
from ovmono3d_core.io.bags.convert import convert
from ovmono3d_core.io.bags.writer import BagWriter
from ovmono3d_core.io.datasets import open_dataset
from ovmono3d_core.io.datasets.frames import Frame
from ovmono3d_core.io.parameters import from_parameter, read_parameter_file
from ovmono3d_core.settings import DetectorSettings

PROMPTS, HALF_THICKNESS = "mug, book, chair, television", {"mug": 0.035, "book": 0.01}
RECIPE = Path(__file__).parents[1] / "training/finetune.yaml"


def run(*words: object) -> None:
    if status := ovmono3d(list(map(str, words))):
        raise SystemExit(status)


def range_errors(frames: list[Frame], **settings: object) -> str:
    detector, errors = Detector(PROMPTS, **settings), []
    for frame in frames:
        if frame.load_depth is not None:
            found, depth = detector(frame.load_rgb(), frame.camera), frame.load_depth()
            for label, box, (_, _, z) in zip(found.labels, found.tight_boxes2d, found.centers, strict=True):
                (x1, y1), (x2, y2) = np.linspace(box[:2], box[2:], 4)[1:3].astype(int)
                middle = depth[y1 : y2 + 1, x1 : x2 + 1]
                whole = (box[:2] > 2).all() and (box[2:] < np.subtract(depth.shape[::-1], 2)).all()
                if label in HALF_THICKNESS and whole and (middle > 0).any():
                    errors.append(abs(z / (np.median(middle[middle > 0]) + HALF_THICKNESS[label]) - 1))
    return f"{np.median(errors):.1%} over {len(errors)} boxes"


def main(video: Path, output: Path, changes: list[str]) -> None:
    frames = list(open_dataset(video).frames)
    first, second = frames[: len(frames) // 2], frames[len(frames) // 2 :]
    with BagWriter(output / "bag", video) as writer:
        convert(None, first, writer)
    run(
        "bag", "label", output / "bag", "-o", output / "set", "--prompts", PROMPTS, "--gravity-frame", "level"
    )
    changes = [f"--set={change}" for change in (f"data.0.path={output / 'set/train.json'}", *changes)]
    run("train", RECIPE, "--output", output / "run", *changes)
    weights = str(output / "run/weights.safetensors")
    sizes = read_parameter_file(output / "set/sizes.yaml")["sizes"]
    sizes = from_parameter("sizes", DetectorSettings.model_fields["sizes"], sizes)
    print(f"Range error before: {range_errors(second)}")
    print(f"With the measured sizes: {range_errors(second, sizes=sizes)}")
    print(f"With the fine-tuned weights: {range_errors(second, weights=weights)}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
