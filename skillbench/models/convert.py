"""Convert a publisher's safetensors to a GGUF, to the same bytes on every machine.

Weights are read a few rows at a time, so it needs memory only for the largest converted tensor.
"""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from skillbench.activity import activity
from skillbench.cpus import model_threads
from skillbench.errors import SkillbenchError
from skillbench.models.quantize import Bytes, Floats, quantize
from skillbench.models.recipes import Recipe
from skillbench.storage import replacing
from skillbench.text import one_line

WEIGHTS_AT_ONCE = 2**16  # few enough to stay in a core's cache
MAX_THREADS = 4  # NumPy's calls are short here, so more would mostly wait for the interpreter
NO_ROPE_INTERVAL = 4  # llama.cpp assumes that SmolLM3 skips the rotation in every fourth layer


@dataclass(frozen=True)
class _Tensor:
    name: str  # in the GGUF
    source: LocalTensor
    format: Format
    heads: int | None  # if its rows are a query's or a key's

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return gguf.quant_shape_to_byte_shape(self.source.shape, self.format)


def to_gguf(recipe: Recipe, files: Mapping[str, Path], target: Path) -> None:
    """`files` gives the path of each of the recipe's. `target` appears only once it is whole."""
    with (
        replacing(target) as temporary,
        closing(gguf.GGUFWriter(temporary, recipe.architecture)) as writer,
    ):
        try:
            config = json.loads(files["config.json"].read_bytes())
            writer.add_name(recipe.name)
            writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{recipe.quantization}"])
            _add_shape(writer, config)
            _add_tokenizer(writer, recipe, config, files)
            tensors = _tensors(recipe, config, files)
        except (ValueError, LookupError, TypeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else one_line(str(error))
            raise SkillbenchError(
                f"This revision of {recipe.repo} can't be converted: {cause}. Upgrade skillbench, "
                "or give the path of a GGUF."
            ) from error
        _write(writer, tensors, recipe.name)


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    if config.get("rope_scaling"):
        raise ValueError("it has `rope_scaling`")
    rotated = config.get("no_rope_layers", [])  # despite its name, 1 is a layer that rotates
    if any(bool(flag) != bool(n % NO_ROPE_INTERVAL) for n, flag in enumerate(rotated, 1)):
        raise ValueError("its `no_rope_layers` are not those that llama.cpp assumes")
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
    writer: gguf.GGUFWriter, recipe: Recipe, config: dict[str, Any], files: Mapping[str, Path]
) -> None:
    tokenizer = json.loads(files["tokenizer.json"].read_bytes())
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.get)
    if [ids[token] for token in tokens] != list(range(config["vocab_size"])):
        raise ValueError("its tokenizer does not have `vocab_size` tokens")
    kinds = {
        text: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for text, token in added.items()
    }
    merges = tokenizer["model"]["merges"]
    template = files[recipe.template].read_text(encoding="utf-8")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(recipe.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(int(config["bos_token_id"]))
    writer.add_eos_token_id(int(config["eos_token_id"]))
    writer.add_add_bos_token(False)
    writer.add_chat_template(
        json.loads(template)["chat_template"] if recipe.template.endswith(".json") else template
    )


def _tensors(recipe: Recipe, config: dict[str, Any], files: Mapping[str, Path]) -> list[_Tensor]:
    layers = config["num_hidden_layers"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    sources: dict[str, LocalTensor] = {}
    for shard in recipe.shards:
        sources |= SafetensorsLocal(files[shard]).tensors
    tensors = []
    for key, source in sorted(sources.items()):
        name = names.get_name(key, try_suffixes=(".weight",))
        if name is None or source.dtype != "BF16":
            raise ValueError(f"it has an unknown tensor, {key} in {source.dtype}")
        format = _format(recipe, name, source.shape, layers)
        tensors.append(_Tensor(name, source, format, heads.get(key.split(".")[-2])))
    return tensors


def _format(recipe: Recipe, name: str, shape: tuple[int, ...], layers: int) -> Format:
    """Q4_K_M is llama.cpp's name for a mix, in which the most sensitive tensors get six bits."""
    if len(shape) == 1:
        return Format.F32
    if recipe.quantization == "Q8_0" or shape[-1] % gguf.QK_K:
        return Format.Q8_0
    match name.split("."):
        case ["blk", number, "attn_v" | "ffn_down", _]:
            layer, first, last = int(number), layers // 8, 7 * layers // 8
            is_sensitive = not first <= layer < last or (layer - first) % 3 == 2
            return Format.Q6_K if is_sensitive else Format.Q4_K
        case ["blk", *_]:
            return Format.Q4_K
    return Format.Q6_K  # the embeddings, which also give the logits


def _write(writer: gguf.GGUFWriter, tensors: list[_Tensor], name: str) -> None:
    for tensor in tensors:
        shape = tensor.byte_shape
        size = int(np.prod(shape))
        writer.add_tensor_info(tensor.name, shape, np.dtype(np.uint8), size, tensor.format)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    with ThreadPoolExecutor(min(model_threads(), MAX_THREADS)) as pool:
        for number, tensor in enumerate(tensors, 1):
            with activity(f"converting {name}, tensor {number} of {len(tensors)}"):
                writer.write_tensor_data(_converted(tensor, pool))


def _converted(tensor: _Tensor, pool: ThreadPoolExecutor) -> NDArray[Any]:
    bits = tensor.source.mmap_bytes().view("<u2").reshape(tensor.source.shape)
    if tensor.format == Format.F32:
        return _from_bfloat16(bits)
    if tensor.heads:
        bits = _interleave(bits, tensor.heads)
    step = max(1, WEIGHTS_AT_ONCE // bits.shape[1])

    def part(start: int) -> Bytes:
        return quantize(_from_bfloat16(bits[start : start + step]), tensor.format)

    return np.concatenate(list(pool.map(part, range(0, len(bits), step))))


def _from_bfloat16(bits: NDArray[np.uint16]) -> Floats:
    """NumPy has no bfloat16, but it is just the top half of a float32."""
    return (np.array(bits, np.uint32) << 16).view(np.float32)


def _interleave(weights: NDArray[np.uint16], heads: int) -> NDArray[np.uint16]:
    """Transformers rotates each head's two halves; llama.cpp rotates neighbouring pairs."""
    rows, columns = weights.shape
    halves = weights.reshape(heads, 2, rows // heads // 2, columns)
    return halves.transpose(0, 2, 1, 3).reshape(rows, columns)
