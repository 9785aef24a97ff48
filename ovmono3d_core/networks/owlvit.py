"""OWL-ViT and OWLv2 in three parts, for export: any view size, and no text encoder in the frame's path."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForZeroShotObjectDetection, CLIPTokenizerFast
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from ovmono3d_core.networks.pretrained import load_frozen, load_part

_EVERYDAY_NAMES = Path(__file__).with_name("everyday_names.txt")
_SYNONYM_COSINE = 0.57  # a name this near to a query is the same thing, and stands in for it


def load(folder: Path) -> Any:
    """The `transformers` model, with its tokenizer as an attribute."""
    model = load_frozen(AutoModelForZeroShotObjectDetection, folder)
    model.tokenizer = load_part(CLIPTokenizerFast, folder)
    return model


def _towers(model: Any) -> Any:
    return getattr(model, model.config.model_type)


def token_ids(model: Any, sentences: Sequence[str]) -> Tensor:
    rows = [torch.tensor(row) for row in model.tokenizer(list(sentences))["input_ids"]]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)


def _encode(layers: nn.ModuleList, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
    # Attention is written out: TensorRT 10.7 miscompiles the exported fused operator.
    for layer in layers:
        attention, normed = layer.self_attn, layer.layer_norm1(tokens)
        query, key, value = (
            project(normed).unflatten(-1, (attention.num_heads, attention.head_dim)).transpose(1, 2)
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        affinity = query @ key.transpose(2, 3) * attention.head_dim**-0.5
        weights = (affinity if mask is None else affinity + mask).softmax(-1)
        tokens = tokens + attention.out_proj((weights @ value).transpose(1, 2).flatten(2))
        tokens = tokens + layer.mlp(layer.layer_norm2(tokens))
    return tokens


class ImageSide(nn.Module):
    """Views (BxHxWx3 uint8) to each patch's box offset (4) and features: B x rows x columns x channels.

    A view smaller than the training square uses the top left of the position grid. That is how OWL-ViT
    saw padded pictures, without the cost of the padding; interpolating the grid ruins it. OWLv2, on which
    that has not been measured, gets the black padding that its own processor gives it.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        config = model.config.vision_config
        self.patch, self.side = config.patch_size, config.image_size
        self.padded = model.config.model_type == "owlv2"
        self.vision, self.merge_norm = _towers(model).vision_model, model.layer_norm
        self.box_head = model.box_head

        cells, embeddings = config.image_size // self.patch, self.vision.embeddings
        positions = embeddings.position_embedding.weight
        self.register_buffer("class_token", (embeddings.class_embedding + positions[0])[None, None])
        self.register_buffer("positions", positions[1:].reshape(cells, cells, -1).clone())

        # Normalising the pixels is folded into the patch projection.
        mean, std = 255 * torch.tensor(OPENAI_CLIP_MEAN), 255 * torch.tensor(OPENAI_CLIP_STD)
        kernel = embeddings.patch_embedding.weight.permute(0, 2, 3, 1) / std
        self.embed = nn.Linear(3 * self.patch**2, len(kernel))
        self.embed.load_state_dict({"weight": kernel.flatten(1), "bias": -(kernel * mean).sum((1, 2, 3))})

    def forward(self, views: Tensor) -> Tensor:
        if not self.padded:
            return self._patches(views)
        height, width = views.shape[1], views.shape[2]
        square = functional.pad(views.float(), (0, 0, 0, self.side - width, 0, self.side - height))
        return self._patches(square)[:, : height // self.patch, : width // self.patch]

    def _patches(self, views: Tensor) -> Tensor:
        count, rows, columns = views.shape[0], views.shape[1] // self.patch, views.shape[2] // self.patch
        patches = views.reshape(count, rows, self.patch, columns, 3 * self.patch).transpose(2, 3)
        patches = patches.reshape(count, rows * columns, 3 * self.patch**2).float()
        tokens = self.embed(patches) + self.positions[:rows, :columns].flatten(0, 1)
        tokens = torch.cat([self.class_token.expand(count, -1, -1), tokens], dim=1)
        tokens = _encode(self.vision.encoder.layers, self.vision.pre_layernorm(tokens))
        tokens = self.vision.post_layernorm(tokens)
        features = self.merge_norm(tokens[:, 1:] * tokens[:, :1])
        return torch.cat([self.box_head(features), features], dim=-1).reshape(count, rows, columns, -1)


class Decoder(nn.Module):
    """`ImageSide`'s output and unit queries (QxD) to a row for each patch: box, score, best query, evidence.

    It stands apart so that prompts never touch the large engine, and so that it always runs in FP32: with
    the class head in BF16, scores came out 8% low.

    The model's false boxes are mostly real objects that have another name. The evidence says how some
    everyday names fit the patch: the log-sum-exp of the logits of those that are not synonyms of its query,
    the best synonym's logit, the mean logit of all names, and the query's mean cosine with them. Its use
    has been measured on OWL-ViT B/32 alone, so other models give none.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.side, self.head = model.config.vision_config.image_size, model.class_head
        cells = self.side // model.config.vision_config.patch_size
        self.register_buffer("box_bias", model.box_bias.reshape(cells, cells, 4).clone())
        rivals = None
        if (model.config.model_type, model.config.vision_config.patch_size) == ("owlvit", 32):
            names = [name.strip() for name in _EVERYDAY_NAMES.read_text(encoding="utf-8").split(",")]
            rivals = TextSide(model)(token_ids(model, names)).T.contiguous()
        self.register_buffer("rivals", rivals)

    def forward(self, patches: Tensor, queries: Tensor) -> Tensor:
        box = patches[..., :4] + self.box_bias[: patches.shape[1], : patches.shape[2]]
        box, features = box.flatten(1, 2).sigmoid() * self.side, patches.flatten(1, 2)[..., 4:]
        center, half = box[..., :2], box[..., 2:] / 2
        shift = self.head.logit_shift(features)[..., 0]
        scale = functional.elu(self.head.logit_scale(features)[..., 0]) + 1
        embeddings = functional.normalize(self.head.dense0(features), dim=-1)
        # The scale is positive, so the nearest query is also the best scoring one.
        similarity, best = (embeddings @ queries.T).max(dim=-1)
        columns = [((similarity + shift) * scale).sigmoid(), best.float()]
        if self.rivals is not None:
            names = (embeddings @ self.rivals + shift[..., None]) * scale[..., None]
            likeness = queries @ self.rivals
            synonyms = functional.embedding(best, (likeness > _SYNONYM_COSINE).float())
            columns += [
                (names - 100 * synonyms).clamp(-80, 60).exp().sum(-1).log(),
                (names - 100 * (1 - synonyms)).amax(-1),
                names.mean(-1),
                functional.embedding(best, likeness.mean(-1, keepdim=True))[..., 0],
            ]
        return torch.cat([center - half, center + half, torch.stack(columns, dim=-1)], dim=-1)


class TextSide(nn.Module):
    """Token ids (BxL, padded with 0 after the end token) to unit embeddings (BxD)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.text, self.projection = _towers(model).text_model, _towers(model).text_projection
        context = model.config.text_config.max_position_embeddings
        self.register_buffer("causal_mask", torch.full((context, context), -1e4).triu(1))

    def forward(self, ids: Tensor) -> Tensor:
        length, embeddings = ids.shape[1], self.text.embeddings
        tokens = embeddings.token_embedding(ids) + embeddings.position_embedding.weight[:length]
        tokens = _encode(self.text.encoder.layers, tokens, self.causal_mask[:length, :length])
        end = ids.argmax(dim=1)  # the end token has the highest id
        pooled = tokens.gather(1, end[:, None, None].expand(-1, 1, tokens.shape[2]))[:, 0]
        return functional.normalize(self.projection(self.text.final_layer_norm(pooled)), dim=-1)
