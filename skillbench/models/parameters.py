"""Do without the settings that a model refuses.

Which models take `temperature`, `seed` and the like changes with each release, so we keep no list.
A server names what it refuses, and the request is sent again without it.
"""

import json
import re
from contextlib import suppress

from skillbench.models.apis import ECHOED, Api, Json
from skillbench.text import encodable

MAX_VALUE = 200  # characters of a setting to record

# For each refused key, the one to use in its place, or None.
Substitutes = dict[str, str | None]

_CONTENT = ("model", "messages", "input", "system", "instructions", "tools", "stream")
# Without these, the request would ask for something else.
_ESSENTIAL = (*_CONTENT, "tool_choice", "response_format", "text", "previous_response_id")
_BOOKKEEPING = ("stream_options", "metadata", "client_metadata", "user")
_SPELLINGS = {"reasoning_effort": "reasoning(_effort)?|thinking", "think": "think(ing)?"}
# Where two may not be given together, the higher stays. Thinking changes a model the most.
_WORTH = {"temperature": 1} | dict.fromkeys(["thinking", "reasoning", *_SPELLINGS], 2)


def substituted(request: Json, substitutes: Substitutes) -> Json:
    """`ECHOED` keys are taken out of the messages too."""
    sent = {new: value for key, value in request.items() if (new := substitutes.get(key, key))}
    if (unwanted := substitutes.keys() & ECHOED) and "messages" in sent:
        sent["messages"] = [
            {key: value for key, value in message.items() if key not in unwanted}
            for message in sent["messages"]
        ]
    return sent


def substitute_for(api: Api, request: Json, complaint: str) -> Substitutes:
    """The one change that `complaint` calls for, or none."""

    def is_named(key: str) -> bool:
        spelling = _SPELLINGS.get(key) or re.escape(key).replace("_", "[_ ]?")
        return bool(re.search(rf"(?i)\b({spelling})\b", complaint))

    usual, newer = api.length_keys[0], api.length_keys[-1]
    if usual in request and newer not in request and is_named(newer):
        return {usual: newer}
    echoed = [key for key in ECHOED if any(key in each for each in request.get("messages", []))]
    optional = [key for key in request if key not in (*_ESSENTIAL, *api.required_keys)]
    for key in filter(is_named, [*echoed, *sorted(optional, key=lambda key: _WORTH.get(key, 0))]):
        return {key: None}
    return {}


def settings_in(request: Json) -> Json:
    """What to record of a request. A harness may send anything, so that is kept short and valid."""
    found: Json = {}
    for key in sorted(request.keys() - {*_CONTENT, *_BOOKKEEPING}):
        with suppress(ValueError, RecursionError):
            text = json.dumps({key: request[key]}, ensure_ascii=False, allow_nan=False)
            is_short = len(text) <= MAX_VALUE
            found |= json.loads(encodable(text)) if is_short else {encodable(key[:40]): "..."}
    return found
