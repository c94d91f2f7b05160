"""Tiny GGUF models with random weights and one token for each byte, to test the engine offline.

There is one architecture for each way in which llama.cpp keeps a context.
"""

from contextlib import closing
from dataclasses import replace

import gguf
import numpy as np

from skillbench.models.engine import Engine

TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
# Like the default model's template, it shows tools and refuses a system message that isn't first.
TOOL_TEMPLATE = """\
{%- for tool in tools or [] %}[tool]{{ tool | tojson }}{% endfor %}
{%- for m in messages %}
{%- if m.role == "system" and not loop.first %}{{ raise_exception("Too late") }}{% endif %}
{{- "[" + m.role + "]" + (m.content or "") }}
{%- for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}
{{- "</s>" }}
{%- endfor %}
{%- if add_generation_prompt %}[assistant]{% endif %}"""
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]

# Tensors' shapes, by their names in a layer.
SQUARE, ROW = (64, 64), (64,)
FFN = dict.fromkeys(["ffn_gate", "ffn_up", "ffn_down"], SQUARE)
ATTENTION = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], SQUARE)
HEADS = {"feed_forward_length": 64, "attention.head_count": 2, "attention.head_count_kv": 2}
QK_NORMS = {"attn_q_norm": (32,), "attn_k_norm": (32,), "post_attention_norm": ROW}
DELTA = {"attn_qkv": (192, 64), "attn_gate": SQUARE, "ssm_conv1d": (192, 4), "ssm_out": SQUARE}
DELTA |= {"ssm_beta": (2, 64), "ssm_alpha": (2, 64), "ssm_norm": (32,), "post_attention_norm": ROW}
MAMBA = {"ssm_in": (256, 64), "ssm_conv1d": (128, 4), "ssm_conv1d.bias": (128,), "ssm_d": (128,)}
MAMBA |= {"ssm_x": (36, 128), "ssm_dt": (128, 4), "ssm_dt.bias": (128,), "ssm_out": (64, 128)}


def ssm(inner, state, rank):
    sizes = {"conv_kernel": 4, "inner_size": inner, "state_size": state, "time_step_rank": rank}
    return {f"ssm.{key}": size for key, size in sizes.items()}


# For each architecture: its size settings, and the tensors of its two layers.
ARCHITECTURES = {
    "llama": (HEADS, 2 * [ATTENTION | FFN | {"ffn_norm": ROW}]),
    "gemma3": (  # a sliding window
        HEADS | {"attention.sliding_window": 24, "attention.sliding_window_pattern": 2},
        2 * [ATTENTION | FFN | QK_NORMS | {"ffn_norm": ROW, "post_ffw_norm": ROW}],
    ),
    "qwen35": (  # the default model's: recurrent layers between those with attention
        HEADS | ssm(64, 32, 2) | {"ssm.group_count": 2, "full_attention_interval": 2},
        [
            DELTA | FFN | {"ssm_dt.bias": (2,), "ssm_a": (2,)},
            ATTENTION | FFN | QK_NORMS | {"attn_q": (128, 64)},
        ],
    ),
    "mamba": (ssm(128, 16, 4), 2 * [MAMBA | {"ssm_a": (128, 16)}]),  # recurrent alone
}


def write_miniature(
    architecture, path, template=TEMPLATE, context=1024, is_ascii=False, added=(), suppressed=()
):
    """`added` tokens are the kind that a publisher adds, such as `<think>`."""
    tokens = [*TOKENS, *added]
    sizes, layers = ARCHITECTURES[architecture]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([2, 3, 3, *[6] * 256, 1, *[4] * len(added)])
    writer.add_array("tokenizer.ggml.suppress_tokens", suppressed)
    writer.add_chat_template(template)
    for key, size in (sizes | {"block_count": 2, "embedding_length": 64}).items():
        writer.add_uint32(f"{architecture}.{key}", size)
    writer.add_context_length(context)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_dimension_sections([6, 5, 5, 0])

    shapes = {"token_embd": (len(tokens), 64), "output": (len(tokens), 64), "output_norm": ROW}
    for block, layer in enumerate(layers):
        shapes |= {f"blk.{block}.{name}": s for name, s in (layer | {"attn_norm": ROW}).items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(name.endswith("norm"), 0.15, shape)
        if name.endswith("ssm_a"):
            values = np.full(shape, -0.01)  # a long memory
        if name == "output" and is_ascii:  # llama-server refuses a reply that isn't UTF-8
            values[: TOKENS.index("<0x61>")] = values[TOKENS.index("<0x7B>") :] = 0
        suffix = "" if name.endswith((".bias", "ssm_a", "ssm_d")) else ".weight"
        writer.add_tensor(name + suffix, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def engine_for(model, template=None, **settings):
    """An engine for `model` with some settings changed, to be used in a `with` block."""
    pin = model.pin.model_copy(update={"settings": model.pin.settings.model_copy(update=settings)})
    return closing(Engine(replace(model, pin=pin, chat_template=template or model.chat_template)))
