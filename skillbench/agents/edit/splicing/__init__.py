"""Put the functions and other statements of a reply in the places that they are meant for.

    python.py        for Python, with `statements.py` and `imports.py`
    declarations.py  for JavaScript, TypeScript, Go and Rust

A statement replaces the one that it is a new version of, and is otherwise added. Replies also hold
examples of use and copies of the tests. Those are left out, but for what the new code needs.
"""
