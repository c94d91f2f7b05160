"""Check a converted model against its publisher's files, and against llama.cpp's quantizer.

    pip install transformers    # only its tokenizer is used, so torch is not needed
    python benchmarks/conversion.py smollm3-3b REPOSITORY [REPOSITORY ...]

The model is converted if need be. The repositories' text files are the code that is tokenized.
"""

import argparse
import ctypes
import json
import random
import sys
import tempfile
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import gguf
import llama_cpp
import numpy as np
from gguf.utility import SafetensorsLocal
from transformers import AutoTokenizer  # type: ignore[import-not-found, unused-ignore]

import skillbench
from skillbench.models import hub
from skillbench.models.pinning import Model
from skillbench.models.recipes import RECIPES
from skillbench.models.template import FROZEN_DATE, Message
from skillbench.models.vocabulary import Vocabulary

SAMPLED_ROWS = 16  # of each tensor
CHATS = [["user"], ["system", "user"], ["system", "user", "assistant", "user"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("repositories", nargs="+", type=Path)
    arguments = parser.parse_args()
    recipe = RECIPES[arguments.model]
    with tempfile.TemporaryDirectory() as root:
        model = skillbench.pin(recipe.name, root=root)
    for name in {*recipe.files, "tokenizer_config.json", "generation_config.json"}:
        folder = hub.find(recipe.repo, name, model.pin.revision).download().parent
    theirs = AutoTokenizer.from_pretrained(folder)
    code = list(text_files(arguments.repositories))
    print(f"{model.name}: sha256 {model.pin.sha256}")
    check_tokenizer(model, theirs, code)
    check_template(model, theirs, code)
    check_weights(model, folder)


def text_files(repositories: list[Path]) -> Iterator[str]:
    for path in sorted(path for root in repositories for path in root.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.parts if part != "..")
        if path.is_file() and not is_hidden and 0 < path.stat().st_size < 200_000:
            with suppress(UnicodeDecodeError):
                yield path.read_bytes().decode()


def odd_texts(count: int) -> Iterator[str]:
    """Every kind of assigned character, among the white space and digits that tokenizers cut at."""
    kinds = defaultdict(list)
    for character in map(chr, range(sys.maxunicode + 1)):
        kinds[unicodedata.category(character)].append(character)
    groups = [group for kind, group in kinds.items() if kind not in ("Cs", "Cn")]
    groups += 4 * [
        [" ", "  ", "\t", "\n", "\r\n", "'s", "'LL", "12345", "word", "<think>", "<code>"]
    ]
    rng = random.Random(0)
    for _ in range(count):
        yield "".join(rng.choice(rng.choice(groups)) for _ in range(rng.randint(1, 12)))


def check_tokenizer(model: Model, theirs: Any, code: list[str]) -> None:
    words = [theirs.decode([token]) for token in range(len(theirs))]
    corpora = {"files": code, "odd texts": list(odd_texts(10_000)), "vocabulary entries": words}
    with closing(Vocabulary(model)) as ours:
        for name, texts in corpora.items():
            expected = theirs(texts, add_special_tokens=False, verbose=False)["input_ids"]
            wrong = [t for t, ids in zip(texts, expected, strict=True) if ours.encode(t) != ids]
            print(
                f"tokenized alike: {len(texts) - len(wrong):,} of {len(texts):,} {name} "
                f"({sum(map(len, expected)):,} tokens)",
                *(f"\n  differs: {text[:60]!a}" for text in sorted(wrong, key=len)[:3]),
            )
        ends = [word for token, word in enumerate(words) if ours.is_end(token)]
        print(f"a reply ends at: {' '.join(ends)}; the publisher's at {theirs.eos_token}")


@mock.patch("transformers.utils.chat_template_utils.datetime", mock.Mock(now=lambda: FROZEN_DATE))
def check_template(model: Model, theirs: Any, code: list[str]) -> None:
    rng, results = random.Random(0), Counter[bool]()
    for thinking, roles in product((False, True), CHATS):
        settings = model.pin.settings.model_copy(update={"thinking": thinking})
        pin = model.pin.model_copy(update={"settings": settings})
        with closing(Vocabulary(replace(model, pin=pin))) as ours:
            for _ in range(50):
                chat = [Message(role, rng.choice(code)[:2000]) for role in roles]  # type: ignore
                text = theirs.apply_chat_template(
                    list(map(vars, chat)),
                    tokenize=False,
                    add_generation_prompt=True,
                    enable_thinking=thinking,
                )
                prompt, tokens = ours.prompt(chat), theirs.encode(text, add_special_tokens=False)
                results[(prompt.text, prompt.tokens) == (text, tokens)] += 1
    print(f"rendered and tokenized alike: {results[True]} of {results.total()} chats")


def check_weights(model: Model, folder: Path) -> None:
    """Rows are found by their place in a head, and not by the converter's own reordering."""
    config = json.loads((folder / "config.json").read_bytes())
    head = config["hidden_size"] // config["num_attention_heads"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    converted = {tensor.name: tensor for tensor in gguf.GGUFReader(model.path).tensors}
    errors: dict[str, Any] = defaultdict(lambda: np.zeros(3))
    counts, rng = Counter[str](), np.random.default_rng(0)
    for shard in sorted(folder.glob("*.safetensors")):
        for key, source in SafetensorsLocal(shard).tensors.items():
            tensor = converted.pop(names.get_name(key, try_suffixes=(".weight",)) or key)
            bits = source.mmap_bytes().view("<u2").reshape(-1, source.shape[-1])
            rows = theirs = rng.integers(len(bits), size=SAMPLED_ROWS)
            if "q_proj" in key or "k_proj" in key:
                theirs = rows - rows % head + rows % 2 * (head // 2) + rows % head // 2
            true = (np.array(bits[theirs], np.uint32) << 16).view(np.float32)
            kind = tensor.tensor_type
            ours = gguf.dequantize(tensor.data.reshape(len(bits), -1)[rows], kind)
            reference = gguf.dequantize(quantized_by_llama_cpp(true, kind), kind)
            errors[kind.name] += [np.square(v).sum() for v in (ours - true, reference - true, true)]
            counts[kind.name] += 1
    assert not converted, converted.keys()
    for name, (ours, reference, size) in errors.items():
        print(
            f"{counts[name]} {name} tensors: relative error {np.sqrt(ours / size):.3%}, "
            f"and {np.sqrt(reference / size):.3%} by llama.cpp's quantizer"
        )


def quantized_by_llama_cpp(rows: Any, kind: gguf.GGMLQuantizationType) -> Any:
    library = next(Path(llama_cpp.__file__).with_name("lib").glob("libggml-base.*"))
    out = np.empty(gguf.quant_shape_to_byte_shape(rows.shape, kind), np.uint8)
    sizes = map(ctypes.c_int64, (0, *rows.shape))
    ggml = ctypes.CDLL(str(library))
    ggml.ggml_quantize_chunk(int(kind), rows.ctypes, out.ctypes, *sizes, None)
    return out


if __name__ == "__main__":
    main()
