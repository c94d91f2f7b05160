"""The models that are published only as safetensors, and what `convert` must know of each."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """Changing one changes its GGUF, and so breaks every lock that pins it."""

    name: str
    repo: str  # on Hugging Face
    architecture: str = "llama"  # this and the pre-tokenizer are as llama.cpp names them
    pre_tokenizer: str = "smollm"
    quantization: Literal["Q8_0", "Q4_K_M"] = "Q8_0"
    shards: tuple[str, ...] = ("model.safetensors",)
    template: str = "tokenizer_config.json"  # the file that has the chat template

    @property
    def files(self) -> tuple[str, ...]:
        return ("config.json", "tokenizer.json", self.template, *self.shards)

    @property
    def size_ratio(self) -> float:
        """The GGUF's size over that of the files, or a little more."""
        return {"Q8_0": 0.54, "Q4_K_M": 0.32}[self.quantization]


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        Recipe("smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct"),
        Recipe("smollm2-1.7b", "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
        Recipe(
            "smollm3-3b",
            "HuggingFaceTB/SmolLM3-3B",
            architecture="smollm3",
            # llama.cpp's converter picks `smaug-bpe`. That splits text alike, but lacks the
            # publisher's `ignore_merges`, and so cuts up some words that are one token.
            pre_tokenizer="llama-bpe",
            quantization="Q4_K_M",
            shards=("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
            template="chat_template.jinja",
        ),
    )
}
