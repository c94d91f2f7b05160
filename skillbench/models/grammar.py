"""Pieces of GBNF, the grammars that llama.cpp holds a reply to."""

import json

# A raw line break is not JSON, but models write them, and our readers take them.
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
