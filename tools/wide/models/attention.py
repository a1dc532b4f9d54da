"""Transformers: encoders, and decoders that take one token a call."""

from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from ..arrays import Array, integers, normal
from .pytorch import Net, Recipe, exported, mlp, residual, twice, utterance


def hugging(family: str, head: str = "Model", **config: Any) -> nn.Module:
    settings = getattr(transformers, f"{family}Config")(**config)
    return getattr(transformers, family.replace("Gemma3Text", "Gemma3") + head)(settings)


SMALL = {
    "vocab_size": 4000,
    "hidden_size": 192,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "intermediate_size": 768,
}


def encoder(family: str, batch: int, length: int, **config: Any) -> Recipe:
    net = Net(lambda m, ids, mask: m.net(input_ids=ids, attention_mask=mask)[0], net=hugging(family, **SMALL | config))
    mask = (np.arange(length) < length - np.arange(batch)[:, None] % (length // 2) - 1).astype(np.int64)
    return (
        net,
        {"ids": integers(3000, batch, length) + 5, "mask": mask},
        {
            "free": {"ids": [0, 1] if batch > 1 else [1], "mask": [0, 1] if batch > 1 else [1]},
            "lengths": {"ids": 1, "mask": 1},
        },
    )


exported(partial(encoder, "Bert", 8, 64), "bert_b8")
exported(partial(encoder, "Bert", 32, 24), "bert_b32")
exported(partial(encoder, "Bert", 1, 512), "bert_512")
exported(
    partial(encoder, "Bert", 1, 16, hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512),
    "bert_tiny_16",
    both=True,
)
exported(
    partial(
        encoder,
        "DebertaV2",
        1,
        384,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        position_biased_input=False,
        norm_rel_ebd="layer_norm",
    ),
    "deberta_384",
)
exported(
    partial(
        encoder,
        "ModernBert",
        1,
        512,
        intermediate_size=288,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        cls_token_id=1,
        sep_token_id=2,
    ),
    "modernbert_512",
    both=True,
)


@partial(exported, dynamo=True)
def moonshine_encoder() -> Recipe:
    net = hugging("Moonshine", vocab_size=1000, encoder_num_hidden_layers=4, decoder_num_hidden_layers=1).encoder
    return Net(lambda m, x: m.net(x)[0], net=net), *utterance(normal(1, 48000), 1)


@exported
def wav2vec2_small() -> Recipe:
    net = hugging("Wav2Vec2", "ForCTC", **SMALL | {"vocab_size": 32}, conv_dim=[128] * 7)
    return Net(lambda m, x: m.net(x)[0], net=net), *utterance(normal(1, 32000), 1)


def decoder(family: str, batch: int, **config: Any) -> Recipe:
    """One token a call, after a past of 32."""
    net = hugging(
        family,
        "ForCausalLM",
        **{
            "vocab_size": 8000,
            "hidden_size": 256,
            "num_hidden_layers": 4,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 64,
            "intermediate_size": 768,
        }
        | config,
    )

    def forward(m: Net, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> Any:
        cache = transformers.DynamicCache()
        for i in range(4):
            cache.update(past[2 * i], past[2 * i + 1], i)
            cache.layers[i].keys, cache.layers[i].values = past[2 * i : 2 * i + 2]
        logits = m.net(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        ).logits
        return logits, *[t for layer in cache.layers for t in (layer.keys, layer.values)]

    return generating(
        Net(forward, net=net),
        batch,
        {f"past{i}": normal(batch, net.config.num_key_value_heads, 32, 64) for i in range(8)},
    )


def generating(net: nn.Module, batch: int, past: dict[str, Array]) -> Recipe:
    mask = (np.arange(33) >= np.arange(batch)[:, None]).astype(np.int64)
    feed = dict(
        input_ids=integers(8000, batch, 1), attention_mask=mask, position_ids=mask.sum(1, keepdims=True) - 1, **past
    )
    return (
        net,
        feed,
        {
            "free": {name: [2] for name, x in past.items() if x.ndim == 4} | {"attention_mask": [1]},
            "state": list(past),
            "decode": 12,
        },
    )


exported(partial(decoder, "Qwen3", 1), "qwen3", both=True)
exported(partial(decoder, "Qwen3", 8), "qwen3_b8")
exported(
    partial(
        decoder,
        "Gemma3Text",
        1,
        num_key_value_heads=1,
        sliding_window=40,
        layer_types=["sliding_attention"] * 3 + ["full_attention"],
    ),
    "gemma3",
)


@twice
def static_cache_decoder() -> Recipe:
    """As in gpt-fast and ExecuTorch: caches of 512 places, written at the token's position."""

    def forward(m: Net, token: Tensor, position: Tensor, *caches: Tensor) -> Any:
        x, fresh = m.table(token), []
        for i, (qkv, out, feed) in enumerate(zip(m.qkv, m.out, m.feed, strict=True)):
            q, k, v = qkv(x).view(1, 1, 12, 64).transpose(1, 2).chunk(3, 1)
            keys, values = caches[2 * i].clone(), caches[2 * i + 1].clone()
            keys[:, :, position], values[:, :, position] = k, v
            heads = functional.scaled_dot_product_attention(q, keys, values, torch.arange(512) <= position[:, None])
            x = feed(x + out(heads.transpose(1, 2).flatten(2)))
            fresh += [keys, values]
        return m.logits(x).argmax(-1), *fresh

    net = Net(
        forward,
        table=nn.Embedding(4000, 256),
        logits=nn.Linear(256, 4000),
        qkv=[nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 768)) for _ in range(4)],
        out=[nn.Linear(256, 256) for _ in range(4)],
        feed=[residual(nn.LayerNorm(256), mlp(256, 768, 256, act=nn.GELU)) for _ in range(4)],
    )
    caches = {f"cache{i}": normal(1, 4, 512, 64) for i in range(8)}
    return net, dict(token=integers(4000, 1, 1), position=np.array([100]), **caches), {"state": list(caches)}
