"""An edit that came as a tool call.

`edit` offers no tools, but some models are trained to make every edit with one, and their server
then takes the call out of the reply. Each is written out in a form that `replies` reads.
"""

import re
from collections.abc import Sequence

from skillbench.models.apis import ToolUse
from skillbench.text import encodable, fenced

_ROLES = {
    "path": re.compile(r"(?i)(file_?)?(path|name)|(target_)?file"),
    "old": re.compile(r"(?i)(old|search|find|original)(_?(str|string|text|code|content))?"),
    "new": re.compile(r"(?i)(new|replace|replacement)(_?(str|string|text|code|content))?"),
}
_IS_MARKED_UP = re.compile(r"(?m)^(```|@@|<{4,} ?SEARCH|\*\*\* (Add|Update|Delete) File: )")


def as_text(calls: Sequence[ToolUse]) -> str:
    return encodable("\n\n".join(filter(None, map(_as_text, calls))))


def _as_text(call: ToolUse) -> str:
    given = call.parsed() or {"": call.arguments}
    texts = {_role(key): value for key, value in given.items() if isinstance(value, str)}
    path = texts.pop("path", "")
    if "old" in texts and "new" in texts:
        old, new = (texts[side].removesuffix("\n") for side in ("old", "new"))
        return f"{path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"
    # A single line is a query or a command, and would make nonsense of a file.
    text = max(texts.values(), key=len, default="")
    if "\n" not in text.strip():
        return f"{call.name} {call.arguments}"
    return f"{path}\n{text if _IS_MARKED_UP.search(text) or not path else fenced(text)}"


def _role(key: str) -> str:
    return next((role for role, names in _ROLES.items() if names.fullmatch(key)), key)
