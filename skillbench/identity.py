"""What goes into the hashes that users store: prompts, settings and a stated version.

CSVs, baselines and judges' checks say which agent, judge and pin made them. Those hashes must
change when behaviour does, and only then, so no source file is ever part of one. When you change
behaviour in a way that no prompt shows, raise that part's `VERSION`. `tests/test_identity.py`
runs each part on fixed inputs, to notice such a change. Add any new part to it.
"""

import json
from collections.abc import Collection

from pydantic import BaseModel

from skillbench.storage import DATA, digest

# Format 1 hashed source files, and every setting that it had. This records both, so that what
# behaves as it did then keeps the hash that it had then.
_FORMAT_1 = json.loads((DATA / "format-1-identities.json").read_bytes())


def behaviour(name: str, version: int, *prompts: object) -> object:
    """What to hash for a part of skillbench, such as an agent or the judge."""
    own = digest(name, version, prompts)
    stored = _FORMAT_1["behaviours"].get(name)
    return stored["stored_as"] if stored and stored["when"] == own else own


def settings(name: str, record: BaseModel, exclude: Collection[str] = ()) -> dict[str, object]:
    """What to hash for a record of settings.

    A setting that format 1 did not have counts only when it is not at its default. So give a new
    setting a default that keeps the old behaviour, and no stored hash changes.
    """
    original = _FORMAT_1["settings"].get(name, ())
    values = record.model_dump()
    found = {}
    for key, field in type(record).model_fields.items():
        value = getattr(record, key)
        is_default = value == field.get_default(call_default_factory=True)
        if key not in exclude and (key in original or not is_default):
            found[key] = (
                settings(name, value) if isinstance(value, BaseModel) else values.get(key, value)
            )
    return found
