"""Our files: typed records, reading text, atomic writes, the cache's location, and hashes."""

import difflib
import hashlib
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self, TextIO, get_args

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from miners.encoding import decode
from miners.manifests import parse_toml
from skillbench.errors import SkillbenchError
from skillbench.text import encodable, parse_json

MB = 2**20
MAX_RECORD_BYTES = 32 * MB
FORMAT_VERSION = 1
DATA = Path(__file__).with_name("data")  # the files that come with the package

_TYPE_NAME = re.compile(r"str|int|constrained-str|.*\[.*")  # as pydantic names a union's members


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return encodable(text)


Text = Annotated[str, AfterValidator(_not_blank)]


class Record(BaseModel):
    """Typed data in which a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, data: object, source: object) -> Self:
        """Validate `data`, naming `source` and the key in any complaint."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problems = "; ".join(_describe(cls, item) for item in error.errors()[:3])
            raise SkillbenchError(f"{source}: {problems}.") from error


class Stored(Record):
    """A record with a file of its own: TOML, or JSON if the file is named so."""

    version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path, is_json: bool = False) -> Self:
        return cls.parse(read_versioned(path, is_json), path)

    def write(self, path: Path) -> None:
        refuse_dead_link(path)
        data = self.model_dump(mode="json", exclude_none=path.suffix != ".json")
        if path.suffix == ".json":
            text = json.dumps(data, indent=1) + "\n"
        else:
            text = tomli_w.dumps(data, multiline_strings=True)
        write_bytes(path, text.encode())


def read_data(path: Path, is_json: bool = False) -> object:
    """The data in a TOML file, or in a JSON file if it is named so or `is_json` is set."""
    text = read_text(path, MAX_RECORD_BYTES)
    try:
        return parse_json(text) if is_json or path.suffix == ".json" else parse_toml(text)
    except ValueError as error:
        raise SkillbenchError(f"{path} can't be parsed: {error}. Correct it.") from error


def read_versioned(path: Path, is_json: bool = False) -> dict[str, Any]:
    """Like `read_data`, but refuses any other version of the format than ours."""
    data = read_data(path, is_json)
    if not isinstance(data, dict):
        raise SkillbenchError(f"{path} holds no keys at its top. Restore it.")
    if str(version := data.get("version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise SkillbenchError(
            f"{path} has format version {version!r}, and this skillbench reads "
            f"version {FORMAT_VERSION}. Upgrade skillbench."
        )
    return data


def _describe(model: type[BaseModel], problem: ErrorDetails) -> str:
    """One of pydantic's complaints, with the key that it is about."""
    key, known = _locate(model, problem["loc"])
    match problem["type"]:
        case "missing":
            return f"add the missing key `{key}`"
        case "union_tag_not_found":
            return f"add the missing key `{key}.type`"
        case "union_tag_invalid":
            return f"`{key}.type` must be one of {problem['ctx']['expected_tags']}"
        case "model_type" | "model_attributes_type":  # pydantic's own words name our classes
            return f"`{key}` must be a table of keys" if key else "it must be a table of keys"
        case "extra_forbidden":
            close = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
            hint = f"did you mean `{close[0]}`?" if close else f"known keys: {', '.join(known)}"
            return f"unknown key `{key}` ({hint})"
    complaint = problem["msg"].removeprefix("Value error, ")
    return f"`{key}`: {complaint}" if key else complaint


def _locate(model: type[BaseModel], location: tuple[int | str, ...]) -> tuple[str, list[str]]:
    """The key at `location`, such as `oracle[1].file`, and the keys that its table may have.

    Pydantic's locations also name the member of each union that was tried. Those are left out.
    """
    key, known = "", []
    models = [model]  # those that the value at `key` may be
    for part in location:
        known = [name for candidate in models for name in candidate.model_fields]
        tagged = [candidate for candidate in models if _tags_of(candidate) == (part,)]
        if isinstance(part, int):
            key += f"[{part + 1}]"  # people count from 1
        elif tagged and len(models) > 1:
            models = tagged
        elif not _TYPE_NAME.fullmatch(part):
            key += f".{part}"
            if models and part in models[0].model_fields:
                models = _models_in(models[0].model_fields[part].annotation)
    return key.removeprefix("."), known


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and hasattr(annotation, "model_fields"):
        return [annotation]
    return [model for inner in get_args(annotation) for model in _models_in(inner)]


def _tags_of(model: type[BaseModel]) -> tuple[object, ...]:
    """The values of `type` that select `model` in a union."""
    field = model.model_fields.get("type")
    return get_args(field.annotation) if field else ()


def read_text(path: Path, limit: int) -> str:
    text = open_text(path, limit).read()
    if "\0" in text:
        raise _not_text(path)
    return text


def open_text(path: Path, limit: int, errors: str = "strict") -> TextIO:
    """Read a file of at most `limit` bytes into a stream, with its line ends made `\\n`.

    It must be UTF-8 or have a byte-order mark. A guess at any other encoding could be wrong
    without anyone noticing.
    """
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise SkillbenchError(f"{path} {problem}. Check the path.")
    if path.stat().st_size > limit:
        raise SkillbenchError(f"{path} is over the limit of {limit // MB} MB. Make it smaller.")
    data = path.read_bytes()
    try:
        data = decode(data, errors).encode()
    except UnicodeDecodeError as error:
        if b"\0" not in data[:1024]:
            line = len(re.findall(rb"\r\n?|\n", error.object[: error.start])) + 1
            raise SkillbenchError(f"{path}, line {line}: not UTF-8. Save it as UTF-8.") from error
    if b"\0" in data[:1024]:
        raise _not_text(path)
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")


def _not_text(path: Path) -> SkillbenchError:
    return SkillbenchError(f"{path} is not a text file. Save it as UTF-8.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def refuse_dead_link(path: Path) -> None:
    """For our own file names. A clone could aim such a link at any file that is yet to be made."""
    if path.is_symlink() and not path.exists():
        raise SkillbenchError(f"{path} is a link to nothing. Delete it.")


def is_stream(path: Path) -> bool:
    """Whether writing to it adds, rather than replaces, as with a pipe or a device."""
    # /dev/stdout is a link, and may lead to a file that the shell is writing to.
    is_descriptor = path.is_symlink() and path.is_relative_to("/dev")
    return is_descriptor or (path.exists() and not path.is_file())


def write_bytes(path: Path, data: bytes) -> None:
    """Replace a file all at once. A link, a pipe or a device stays, and is written through."""
    if is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
    else:
        with replacing(path.resolve() if path.is_symlink() else path) as temporary:
            temporary.write_bytes(data)


def cache_dir() -> Path:
    if chosen := os.environ.get("SKILLBENCH_CACHE"):
        return Path(chosen).expanduser().resolve()
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base, "skillbench").resolve()


def trials_dir() -> Path:
    """Where finished trials are cached."""
    chosen = os.environ.get("SKILLBENCH_TRIALS_DIR")
    return Path(chosen).expanduser().resolve() if chosen else cache_dir() / "trials"


def portable(path: Path, root: Path) -> str:
    """`path` relative to `root` or the home folder, so that it holds on other machines too."""
    path = Path(os.path.abspath(path))
    for base, prefix in ((root.resolve(), ""), (Path.home(), "~/")):
        if path.is_relative_to(base):
            return prefix + path.relative_to(base).as_posix()
    return str(path)


def located(path: str, root: Path) -> Path:
    """The inverse of `portable`. Links aren't followed, or a venv's Python would leave its venv."""
    return Path(os.path.abspath(root.resolve() / os.path.expanduser(path)))


def digest(*values: object) -> str:
    """The sha256 of any JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
