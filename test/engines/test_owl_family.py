"""OWLv2 and OWL-ViT B/16, as the real `transformers` classes, small and random."""

import cv2
import numpy as np
import pytest
import torch
import transformers
from onnx.reference import ReferenceEvaluator

from ovmono3d_core import samples
from ovmono3d_core.detect import owl
from ovmono3d_core.detect.owl_export import batch_sizes
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.detect.views import Layout
from ovmono3d_core.engines import check, child, network
from ovmono3d_core.engines.tensorrt.graph import network_graph
from ovmono3d_core.engines.weights import model_folder
from ovmono3d_core.io.images import read_rgb
from ovmono3d_core.settings import DetectorSettings

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
SIDE, PATCH = 96, 16


@pytest.fixture(scope="module", params=["Owlv2", "OwlViT"])
def built(request, tmp_path_factory):
    """The library's model and image processor, our settings, and our detector."""
    kind, (source, cache) = request.param, map(tmp_path_factory.mktemp, ("model", "cache"))
    tower = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = tower | {"image_size": SIDE, "patch_size": PATCH}
    config = getattr(transformers, f"{kind}Config")(
        text_config=tower, vision_config=vision, projection_dim=16
    )
    model = getattr(transformers, f"{kind}ForObjectDetection")(config).eval().requires_grad_(False)
    torch.manual_seed(0)
    for name, weights in model.named_parameters():
        weights.normal_("norm" in name and "weight" in name, 0.03 if "patch_embedding" in name else 0.2)
    model.save_pretrained(source)
    tokenizer = transformers.CLIPTokenizerFast.from_pretrained(model_folder(DetectorSettings().detector))
    tokenizer.save_pretrained(source)
    settings = DetectorSettings(
        detector=str(source), cache_dir=str(cache), backend="openvino", precision="fp32"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network, "run_in_child", lambda *call, here: child.run_in_child(*call, here=True))
        detector2d = owl.OwlDetector(settings)
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(size={"height": SIDE, "width": SIDE})
    return model, processor, settings, detector2d


def by_the_library(model, processor, rgb, ids):
    height, width = rgb.shape[:2]
    real, hooks = torch.zeros(SIDE // PATCH, SIDE // PATCH, dtype=bool), []
    real[: height * len(real) // max(height, width), : width * len(real) // max(height, width)] = True
    if model.config.model_type == "owlvit" and height != width:
        # Its processor would stretch the picture. Ours is the padded picture, with the padding unattended.
        rgb = np.pad(rgb, [(0, max(width - height, 0)), (0, max(height - width, 0)), (0, 0)])
        mask = torch.cat([torch.zeros(1), real.flatten().float().log()])[None, None, None]
        hooks = [
            layer.self_attn.register_forward_pre_hook(
                lambda _, given, named: (given, named | {"attention_mask": mask}), with_kwargs=True
            )
            for layer in model.owlvit.vision_model.encoder.layers
        ]
    outputs = model(input_ids=torch.from_numpy(ids), **processor(images=rgb, return_tensors="pt"))
    for hook in hooks:
        hook.remove()
    (found,) = processor.post_process_object_detection(outputs, -1, [rgb.shape[:2]])
    return [found[name][real.flatten()].numpy() for name in ("boxes", "scores", "labels")]


@pytest.mark.parametrize("size", [(96, 48), (32, 96), (96, 96), (72, 48)], ids=str)
def test_the_same_boxes_as_the_library(built, size):
    model, processor, settings, detector2d = built
    rgb = cv2.resize(cv2.blur(read_rgb(samples.FOLDER / "coffee.jpg"), (61, 61)), size)
    text = network.open_network(owl.network_specs(settings.detector)[1], settings)
    ids = np.load(text.folder.with_name("graphs") / "examples.npz")["ids"]
    (found,) = detector2d.find(rgb, plan_views(*size, detector2d.layout, 1), *text(ids))
    boxes, scores, labels = by_the_library(model, processor, rgb, ids)
    # An enlarged picture differs where it meets the padding, and by the library's choice of filter.
    pixels, score = (0.01, 1e-4) if max(size) == SIDE else (1, 0.05)
    np.testing.assert_allclose(found.boxes * max(size) / SIDE, boxes, atol=pixels)
    np.testing.assert_allclose(found.scores, scores, atol=score)
    assert np.mean(found.queries == labels) > 0.9 and scores.std() > 0.03


def test_the_other_backends_agree(built):
    _, _, settings, detector2d = built
    graphs, spec = detector2d.folder.with_name("graphs"), owl.network_specs(settings.detector)[0]
    assert not check.disagreement(network.Network(spec, graphs, "torch", "fp32"), graphs, gpu=True)

    stored = np.load(graphs / "examples.npz")
    feeds = {name: stored[name] for name in detector2d.network.signature.inputs(gpu=True)}
    (found,) = ReferenceEvaluator(network_graph(graphs, "fp16")).run(["found"], feeds)
    np.testing.assert_allclose(found[..., 4], stored["found"][..., 4], atol=0.01)

    pytest.importorskip("tensorrt_rtx")
    from ovmono3d_core.engines.tensorrt.backend import serialized_engine

    assert serialized_engine(graphs, "fp16", "SM86").nbytes


def test_models_of_many_patches_run_one_view_at_a_time():
    """Five views of OWLv2 need 3 GB for attention alone, which an 8 GB Orin cannot spare."""
    assert batch_sizes(Layout(768, 32, 16)) == [1, 2, 3, 4, 5]
    assert batch_sizes(Layout(768, 16, 16)) == batch_sizes(Layout(960, 16, 16)) == [1]
