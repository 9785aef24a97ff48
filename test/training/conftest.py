"""A tiny labelled dataset, tiny random backbones, and a way to train on them."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

from ovmono3d_core import Camera
from ovmono3d_core.cli.main import main
from ovmono3d_core.geometry.cuboid import corners
from ovmono3d_core.io.datasets.frames import outlines

CAMERA = Camera([[150, 0, 70], [0, 150, 64], [0, 0, 1]], 160, 120)
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """Six frames of one to three boxes. Each has a chair, and only two have a tram."""
    folder, rng = tmp_path_factory.mktemp("labelled"), np.random.default_rng(0)
    images, annotations = [], []
    for number in range(6):
        blobs = Image.fromarray(rng.integers(0, 256, (6, 8, 3), dtype=np.uint8))
        blobs.resize((160, 120)).save(folder / f"{number}.png")
        images.append(
            {"id": number, "width": 160, "height": 120, "K": CAMERA.K.tolist(), "file_path": f"{number}.png"}
        )
        for place, name in enumerate(["chair", "table", "tram"][: 1 + number % 3]):
            center, size = np.array([place - 0.8, 0.2, rng.uniform(3.5, 5)]), rng.uniform(0.6, 1, 3)
            rotation = Rotation.from_euler("y", rng.uniform(-0.6, 0.6)).as_matrix()
            box = outlines(CAMERA, corners(center, size[::-1], rotation)[None])[0][0]
            arrays = {"center_cam": center, "dimensions": size, "R_cam": rotation, "bbox2D_trunc": box}
            annotations.append(
                {"image_id": number, "category_name": name} | {k: v.tolist() for k, v in arrays.items()}
            )
    path = folder / "train.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": []}))
    return path


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Makes a folder as the hub's are, and gives the library's model too."""

    def make(kind):
        torch.manual_seed(0)
        wide = VIT | {"intermediate_size": 24}
        model = {
            "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**VIT)),
            "vit_mae": lambda: transformers.ViTMAEForPreTraining(
                transformers.ViTMAEConfig(**wide, mask_ratio=0.0, decoder_num_hidden_layers=0)
            ),
            "clip": lambda: transformers.CLIPModel(
                transformers.CLIPConfig(vision_config=wide, text_config=wide)
            ),
            "dpt": lambda: transformers.DPTForDepthEstimation(
                transformers.DPTConfig(**wide, neck_hidden_sizes=[4] * 4, fusion_hidden_size=4)
            ),
        }[kind]().eval()
        for weight in model.parameters():  # or every bias is 0 and every gain 1
            weight.data += 0.1 * torch.randn_like(weight)
        model.save_pretrained(folder := tmp_path_factory.mktemp(kind))
        return folder, model

    return make


@pytest.fixture(scope="session")
def recipe(tmp_path_factory, labelled, backbone):
    options = {"size": 64, "short_side": 48, "channels": 8, "head_width": 32, "boxes": 4}
    values = {
        "model": "paper",
        "options": options | {"backbone": str(backbone("dinov2")[0])},
        "data": [{"path": str(labelled)}],
        "steps": 6,
        "batch": 3,
        "workers": 0,
        "checkpoint_every": 2,
    }
    path = tmp_path_factory.mktemp("recipe") / "tiny.yaml"
    path.write_text(yaml.safe_dump(values))
    return path


@pytest.fixture
def train(recipe, tmp_path, monkeypatch):
    """Runs the command into a folder of `tmp_path`, and gives its exit status."""
    monkeypatch.setenv("OVMONO3D_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # only a CPU repeats bit for bit
    threads = torch.get_num_threads()
    torch.set_num_threads(1)

    def run(output, *changes):
        words = [word if word.startswith("--") else f"--set={word}" for word in changes]
        return main(["train", str(recipe), "--output", str(tmp_path / output), *words])

    yield run
    torch.set_num_threads(threads)


@pytest.fixture
def in_two_processes():
    """Starts a command as torchrun does, but around a store that listens on the loopback address alone."""

    def run(*words):
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        shared = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(store.port),
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "GLOO_SOCKET_IFNAME": "lo",
            "WORLD_SIZE": "2",
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        command = [sys.executable, "-m", "ovmono3d_core.cli.main", *map(str, words)]
        ranks = [subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
        try:
            assert [rank.wait(300) for rank in ranks] == [0, 0]
        finally:
            for rank in ranks:
                rank.kill()

    return run
