"""Building blocks for grammars in GBNF, the form in which llama.cpp constrains a reply."""

import json

# JSON forbids a raw line break in a string. Models write them anyway, so we allow them.
JSON_RULES = r"""
char ::= [^"\\\x00-\x08\x0B-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})
string ::= "\"" char* "\""
number ::= [1-9] [0-9]{0,6}
"""


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def string_of(most: int) -> str:
    """A JSON string of at most that many characters."""
    return rf'"\"" char{{0,{most}}} "\""'


def text_without(tag: str) -> str:
    """Any text that lacks `tag`, which starts with < and has no other."""
    starts = (f"{literal(tag[:size])} [^{tag[size]}<]" for size in range(1, len(tag)))
    cut_short = " | ".join(literal(tag[:size]) for size in range(1, len(tag)))
    return f"([^<] | ({cut_short})* ({' | '.join(starts)}))*"
