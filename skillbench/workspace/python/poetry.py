"""Poetry's and Pipenv's way of writing dependencies, as standard requirements."""

import re
from typing import Any

from miners.manifests import lines, table


def as_requirements(dependencies: dict[str, Any], optional: bool = False) -> list[str]:
    found = []
    for name, value in dependencies.items():
        details = {"version": value} if isinstance(value, str) else table(value)
        is_local = "path" in details or "git" in details
        if name != "python" and not is_local and bool(details.get("optional")) == optional:
            extras = ",".join(lines(details.get("extras")))
            found.append(f"{name}[{extras}]{as_specifier(str(details.get('version', '*')))}")
    return found


def as_specifier(constraint: str) -> str:
    """`^1.2`, `~1.2` and `1.2` as standard specifiers."""
    if constraint == "*" or "|" in constraint:
        return ""
    if match := re.fullmatch(r"([\^~]) ?((\d+(?:\.\d+)*)\S*)", constraint):
        parts = match[3].split(".")
        significant = next((i for i, part in enumerate(parts) if int(part)), len(parts) - 1)
        fixed = parts[: significant + 1] if match[1] == "^" else parts[:2]
        return f">={match[2]},=={'.'.join(fixed)}.*"
    return f"=={constraint}" if constraint[:1].isdigit() else constraint
