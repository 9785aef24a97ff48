"""On the library's own classes, small and with random weights."""

import shutil
import string

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from ovmono3d_core import Camera, Detector
from ovmono3d_core.detect.detector2d import open_detector2d
from ovmono3d_core.detect.tiling import plan_views
from ovmono3d_core.detect.views import View
from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_core.networks.grounding_dino import GroundingDino
from ovmono3d_core.settings import DetectorSettings

CONTEXT, QUERIES = 32, 20
WORDS = ["cat", "dog", "mug", "blue", "mini", "##van", *string.ascii_lowercase, "[", "]", "1", "5"]
WORDS += [f"##{letter}" for letter in string.ascii_lowercase]
NUMBERED = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
VOCABULARY = [NUMBERED.get(index, f"[unused{index}]") for index in range(1030)] + WORDS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grounding-dino")
    torch.manual_seed(0)
    swin = transformers.SwinConfig(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=[2, 3, 4]
    )
    bert = transformers.BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    )
    config = transformers.GroundingDinoConfig(
        backbone_config=swin,
        text_config=bert,
        d_model=64,
        num_queries=QUERIES,
        max_text_len=CONTEXT,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
    )
    model = transformers.GroundingDinoForObjectDetection(config)
    model.model.decoder.layer_norm.weight.data *= 0.1  # or every score is 0 or 1
    model.save_pretrained(folder)
    pictures = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 128, "longest_edge": 512})
    pictures.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    return folder


@pytest.fixture(scope="module")
def settings(folder, tmp_path_factory):
    return DetectorSettings(
        detector=str(folder), lifter="prior", cache_dir=str(tmp_path_factory.mktemp("cache"))
    )


@pytest.fixture(scope="module")
def detector2d(settings):
    return open_detector2d(settings)


def noise(width, height):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)


def whole(width, height):
    return [View(0, 0, width, height, width, height)]


def names_in(caption):
    return [
        " ".join(VOCABULARY[token] for token in caption.ids[column > 0]).replace(" ##", "")
        for column in caption.shares.T
    ]


@pytest.mark.parametrize(("width", "height"), [(600, 130), (150, 260), (200, 200)])
def test_boxes_and_scores_are_those_of_the_librarys_processor(folder, detector2d, width, height):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.GroundingDinoForObjectDetection.from_pretrained(folder)
    inputs = processor(images=Image.fromarray(noise(width, height)), text="cat . dog .", return_tensors="pt")
    with torch.no_grad():
        output = model(**inputs)
    (expected,) = processor.post_process_grounded_object_detection(
        output, threshold=0, target_sizes=[(height, width)]
    )
    cat_and_dog = output.logits[0][:, [1, 3]].sigmoid()

    (found,) = detector2d.find(
        noise(width, height), whole(width, height), detector2d.queries(["Cat", "dog"], [])
    )
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.01)
    np.testing.assert_allclose(found.scores, cat_and_dog.max(dim=1).values, atol=1e-5)
    assert found.queries.tolist() == cat_and_dog.argmax(dim=1).tolist()
    assert found.scores.std() > 0.01


def test_a_name_scores_the_mean_of_its_tokens_and_has_features_to_train_on(folder):
    network = GroundingDino(folder).requires_grad_(True)
    (caption,), pixels = network.captions(["cat", "blue minivan"]), network.pixels(noise(90, 90))[None]
    found = network(pixels, caption)
    tokens = network.model(pixel_values=pixels, input_ids=caption.ids[None]).logits.sigmoid()
    torch.testing.assert_close(found.scores[..., 1], tokens[..., 3:6].mean(dim=-1))
    assert found.features.shape == (1, QUERIES, network.width)
    assert found.features.requires_grad


def test_separators_inside_a_prompt_do_not_make_two_names_of_it(detector2d):
    (caption,) = detector2d.queries(["1.5 l mug", "cat? dog.", "[SEP]"], [])
    assert names_in(caption) == ["1 5 l mug", "cat dog", "[ sep ]"]
    assert [token for token in caption.ids.tolist() if token in NUMBERED] == [101, 1012, 1012, 1012, 102]


def test_any_list_is_split_between_names_and_never_cut(detector2d):
    rng = np.random.default_rng(0)
    for _ in range(30):
        names = ["x" * length for length in rng.integers(1, CONTEXT - 2, rng.integers(1, 20))]
        read = []
        for caption in detector2d.queries(names, []):
            assert len(caption.ids) <= CONTEXT
            assert caption.first == len(read)
            read += names_in(caption)
        assert read == names


@pytest.mark.parametrize("prompt", ["...", "x" * (CONTEXT - 2)])
def test_a_prompt_that_cannot_be_read_whole_is_refused(detector2d, prompt):
    with pytest.raises(InputError, match="tokens; Grounding DINO reads 1 to 29"):
        detector2d.queries(["cat", prompt], [])


def test_names_of_a_later_caption_keep_their_numbers(detector2d):
    rgb, views = noise(99, 99), whole(99, 99)
    (alone,) = detector2d.find(rgb, views, detector2d.queries(["cat", "dog"], []))
    (split,) = detector2d.find(rgb, views, detector2d.queries(["x" * 29, "cat"], ["dog"]))
    assert split.queries.tolist() == [0] * QUERIES + (alone.queries + 1).tolist()
    np.testing.assert_allclose(split.scores[QUERIES:], alone.scores)


def test_a_tile_is_seen_as_a_picture_of_its_own(detector2d):
    rgb, queries = noise(1000, 200), detector2d.queries(["cat"], [])
    tile = plan_views(1000, 200, detector2d.layout, 5)[-1]
    crop = rgb[tile.top : tile.bottom, tile.left : tile.right]
    (alone,) = detector2d.find(crop, whole(*crop.shape[1::-1]), queries)
    (tiled,) = detector2d.find(rgb, [tile], queries)
    assert tile.left > 0
    np.testing.assert_allclose(tiled.boxes / (tile[4:] * 2), alone.boxes / (crop.shape[1::-1] * 2), atol=1e-6)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (3, 3), (900, 1), (2, 900)])
def test_a_sliver_of_a_frame_can_be_run(detector2d, width, height):
    (found,) = detector2d.find(noise(width, height), whole(width, height), detector2d.queries(["cat"], []))
    assert np.isfinite(found.boxes).all()


def test_the_detector_labels_with_whole_prompts_and_obeys_negative_ones(settings):
    detector = Detector(**dict(settings, prompts=["Blue_Minivan", "1.5 l mug"], score_threshold=0))
    rgb, camera = noise(160, 120), Camera([[150, 0, 80], [0, 150, 60], [0, 0, 1]], 160, 120)
    found = detector(rgb, camera)
    assert (detector.backend, detector.precision) == ("torch", "fp32")
    assert set(found.labels) == {"Blue_Minivan", "1.5 l mug"}
    assert ((found.scores > 0) & (found.scores < 1)).all()

    detector.configure(prompts=["Blue_Minivan"], negative_prompts=["1.5 l mug"])
    kept = found[[label == "Blue_Minivan" for label in found.labels]]
    np.testing.assert_allclose(detector(rgb, camera).boxes2d, kept.boxes2d)


@pytest.mark.parametrize("asked", [{"backend": "openvino"}, {"backend": "tensorrt"}, {"precision": "fp16"}])
def test_a_backend_or_precision_that_it_lacks_is_refused(settings, asked):
    with pytest.raises(InputError, match="runs only on torch in fp32"):
        open_detector2d(settings.replace(**asked))


@pytest.mark.parametrize("lost", ["vocab.txt", "model.safetensors", "preprocessor_config.json"])
def test_a_folder_with_a_file_missing_is_named(folder, tmp_path, lost):
    copy = shutil.copytree(folder, tmp_path / "partial", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(EngineError, match="partial"):
        GroundingDino(copy)
