"""A model's name on Hugging Face, as typed for llama.cpp or Ollama, or copied from a browser."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import parse_qs, quote, unquote

from skillbench.models import parts

DEFAULT_TAG = "Q4_K_M"

_HOST = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/", re.IGNORECASE)
_REVISION = r"refs/(?:pr|heads|tags)/[^/:]+|[^/:]+"
_NAME = re.compile(
    rf"""(?P<repo>\w[\w.-]*/\w[\w.-]*)
    (?: @(?P<at>{_REVISION}) | /(?P<view>blob|resolve|tree)/(?P<of>{_REVISION}) )?
    (?: (?P<joint>[/:])(?P<rest>.+) )?""",
    re.ASCII | re.VERBOSE,
)
# What else a repository keeps as GGUF: vision encoders, calibration data and draft models.
_NOT_A_MODEL = re.compile(r"mmproj|imatrix|(?:mtp|dflash|dspark|eagle3)-")


@dataclass(frozen=True)
class HubName:
    repo: str
    revision: str | None = None  # a commit, a branch or a git tag
    file: str | None = None
    tag: str | None = None  # chooses the file, usually by its quantisation

    @classmethod
    def parse(cls, text: str) -> "HubName | None":
        query = ""
        if host := _HOST.match(text):
            text, _, query = text[host.end() :].partition("#")[0].partition("?")
        else:
            text = re.sub(r"^hf:(//)?|\?download=true$", "", text)
        found = _NAME.fullmatch(text.rstrip("/"))
        if not found:
            return None
        repo, rest = found["repo"], found["rest"] or ""
        if host:  # a repository's page may be showing one file
            rest = parse_qs(query).get("show_file_info", [unquote(rest)])[0]
        revision = found["at"] or found["of"]
        revision = None if revision in (None, "main") else unquote(revision)
        if not rest.isprintable() or (rest and {"", ".", ".."} & set(rest.split("/"))):
            return None
        if rest.endswith(".gguf"):
            return cls(repo, revision, file=parts.first(rest))
        is_file = found["view"] in ("blob", "resolve") or (
            found["joint"] == "/" and not found["view"]
        )
        if is_file:  # but no GGUF. A folder, on the other hand, serves as a tag.
            return None
        return cls(repo, revision, tag=None if rest.lower() in ("", "latest") else rest.upper())

    @property
    def source(self) -> str:
        """The one spelling that a lock has."""
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        rest = f"/{self.file}" if self.file else f":{self.tag}" if self.tag else ""
        return f"hf:{self.repo}{revision}{rest}"

    @property
    def short(self) -> str:
        """What to call the model."""
        if self.file:
            return parts.stem(self.file)
        model = self.repo.partition("/")[2]
        if not self.tag:
            return model
        return f"{re.sub(r'(?i)[-_.]gguf$', '', model)}-{self.tag.replace('/', '-')}"


def models_among(files: Iterable[str]) -> list[str]:
    """The files that can be loaded as a model, those at the top first."""
    found = [
        file
        for file in files
        if file.endswith(".gguf")
        and file == parts.first(file)
        and not _NOT_A_MODEL.search(PurePosixPath(file).name)
    ]
    return sorted(found, key=lambda file: (file.count("/"), file))


def choose(models: list[str], tag: str | None) -> str | None:
    """As llama.cpp does. A tag is a whole word, so `F16` is not `BF16`, nor `Q4_K` `Q4_K_M`."""
    if tag is None:
        return choose(models, DEFAULT_TAG) or choose(models, "Q8_0") or next(iter(models), None)
    word = re.compile(rf"(?:^|[-_./]){re.escape(tag)}[-./]", re.IGNORECASE)
    return next(filter(word.search, models), None)
