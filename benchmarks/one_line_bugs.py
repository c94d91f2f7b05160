"""A synthetic repository: each commit mends one line of one tiny function, and adds its test."""

import os
import subprocess
from pathlib import Path

DATE = "2025-09-01T12:00:00Z"  # so that the ids, and the seeds made from them, stay the same

# A signature, the wrong expression, the right one, the commit's message, and the test's arguments.
BUGS = """\
area(width, height) | width + height | width * height | Multiply the sides | 3, 4
is_even(n) | n % 2 == 1 | n % 2 == 0 | Call even numbers even | 4
last(items) | items[0] | items[-1] | Return the last item | [1, 2, 3]
largest(items) | min(items) | max(items) | Return the largest item | [1, 9, 3]
shout(text) | text.lower() | text.upper() | Shout in capitals | "hi"
mean(items) | sum(items) | sum(items) / len(items) | Divide the total by the count | [2, 4]
is_adult(age) | age > 18 | age >= 18 | Count eighteen as adult | 18
square(n) | n * 2 | n * n | Square the number | 5
distance(a, b) | a - b | abs(a - b) | Never give a negative distance | 2, 7
words(text) | text.split(",") | text.split() | Split words at spaces | "a b"
to_seconds(minutes) | minutes * 100 | minutes * 60 | Give a minute sixty seconds | 2
backwards(text) | text[::1] | text[::-1] | Reverse the text | "abc"
count_to(n) | list(range(1, n)) | list(range(1, n + 1)) | Include the last number | 3
tidy(text) | text.lstrip() | text.strip() | Strip both ends | " a "
half(n) | n // 2 | n / 2 | Keep the fraction | 5
is_empty(items) | len(items) > 0 | len(items) == 0 | Call an empty list empty | []
lookup(table, key) | table[key] | table.get(key) | Return None for a missing key | {}, "a"
both(a, b) | a or b | a and b | Require both | True, False
greet(name) | "Hello" + name | "Hello " + name | Put a space before the name | "Ann"
ranked(items) | sorted(items) | sorted(items, reverse=True) | Put the highest first | [1, 3, 2]
percent(part, whole) | part / whole | part / whole * 100 | Give a percentage | 1, 4
is_python(name) | name.startswith(".py") | name.endswith(".py") | Check the suffix | "a.py"
distinct(items) | len(items) | len(set(items)) | Count each item once | [1, 1, 2]
remainder(a, b) | a // b | a % b | Return the remainder | 9, 4
initial(name) | name[1] | name[0] | Take the first letter | "Ann"
positives(items) | [x for x in items if x] | [x for x in items if x > 0] | Drop negatives | [-1, 2]
listed(names) | "".join(names) | ", ".join(names) | Separate names with commas | ["a", "b"]
clamp(n, limit) | max(n, limit) | min(n, limit) | Never exceed the limit | 9, 5
parse(text) | text | int(text) | Return a number | "42"
rest(items) | items[2:] | items[1:] | Drop only the first item | [1, 2, 3]
perimeter(side) | side * 3 | side * 4 | Count all four sides | 2
change(paid, price) | price - paid | paid - price | Subtract the price | 10, 7
slug(text) | text.replace(" ", "_") | text.replace(" ", "-") | Use hyphens | "a b"
lacks(items, item) | item in items | item not in items | Say when it is absent | [1], 2
to_cents(price) | round(price) | round(price, 2) | Round to two decimals | 1.239
cube(n) | n**2 | n**3 | Raise to the third power | 2
"""


def build_bugs(folder: Path) -> None:
    def commit(message: str, files: dict[str, str]) -> None:
        for name, text in files.items():
            (folder / name).write_text(text)
        who = ["-c", "user.name=skillbench", "-c", "user.email=skillbench@localhost"]
        env = os.environ | dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], DATE)
        for command in (["init"], ["add", "--", *files], ["commit", "-m", message]):
            subprocess.run(
                ["git", *who, *command], cwd=folder, env=env, check=True, capture_output=True
            )

    def module(signature: str, expression: str) -> dict[str, str]:
        name = signature.partition("(")[0]
        return {f"app/{name}.py": f"def {signature}:\n    return {expression}\n"}

    for name in ("app", "tests"):
        (folder / name).mkdir(parents=True)
    bugs = [line.split(" | ") for line in BUGS.splitlines()]
    start = {"app/__init__.py": "", "pyproject.toml": '[project]\nname = "app"\nversion = "1"\n'}
    for signature, wrong, *_ in bugs:
        start |= module(signature, wrong)
    commit("Start", start)
    for signature, _, right, message, arguments in bugs:
        name, _, parameters = signature.rstrip(")").partition("(")
        expected = eval(f"(lambda {parameters}: {right})({arguments})")
        test = f"from app.{name} import {name}\n\n\ndef test_{name}():\n"
        test += f"    assert {name}({arguments}) == {expected!r}\n"
        commit(message, module(signature, right) | {f"tests/test_{name}.py": test})
