"""Convert SmolLM2's safetensors to an 8-bit GGUF, to the same bytes every time."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray

from skillbench.storage import replacing

log = logging.getLogger(__name__)

INPUTS = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def smollm_to_gguf(files: Mapping[str, Path], name: str, target: Path) -> None:
    """`files` gives the path of each of `INPUTS`."""
    log.info("Converting %s to GGUF.", name)
    config = json.loads(files["config.json"].read_bytes())
    tokenizer = json.loads(files["tokenizer.json"].read_bytes())
    template = json.loads(files["tokenizer_config.json"].read_bytes())["chat_template"]
    with replacing(target) as temporary:
        writer = gguf.GGUFWriter(temporary, "llama")
        writer.add_name(name)
        _add_shape(writer, config)
        _add_tokenizer(writer, config, tokenizer, template)
        _add_tensors(writer, config, files["model.safetensors"])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any], template: str
) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def _add_tensors(writer: gguf.GGUFWriter, config: dict[str, Any], path: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tensors = dict(safetensors.deserialize(path.read_bytes()))
    for source in sorted(tensors):
        values = _from_bfloat16(tensors.pop(source))
        if head_count := heads.get(source.split(".")[-2]):
            values = _interleave(values, head_count)
        name = names.get_name(source, try_suffixes=(".weight",))
        assert name is not None, source
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)


def _from_bfloat16(tensor: dict[str, Any]) -> NDArray[np.float32]:
    """NumPy has no bfloat16, but it is just the top half of a float32."""
    assert tensor["dtype"] == "BF16", tensor["dtype"]
    bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
    return bits.view(np.float32).reshape(tensor["shape"])


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates each head's two halves; llama.cpp rotates neighbouring pairs."""
    rows, columns = weights.shape
    halves = weights.reshape(heads, 2, rows // heads // 2, columns)
    return halves.transpose(0, 2, 1, 3).reshape(rows, columns)
