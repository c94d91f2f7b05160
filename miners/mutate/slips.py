"""The slips that a programmer might make at one node of a syntax tree.

Each function in `OPERATORS` is given every node of a function's body, and yields edits. An edit
must leave code that a person could have written, so that nothing but its meaning gives it away.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from tree_sitter import Node

from miners.mutate.syntax import Source, parts_of, text_of, walk

MAX_NAMES = 3  # that are offered in place of one

# Operators, each with those that it may become.
_COMPARISONS = (
    {"==": ["!="], "!=": ["=="], "===": ["!=="], "!==": ["==="]}
    | {"<": ["<=", ">"], "<=": ["<", ">="], ">": [">=", "<"], ">=": [">", "<="]}
    | {"is": ["is not"], "is not": ["is"], "in": ["not in"], "not in": ["in"]}
)
_LOGIC = {"and": ["or"], "or": ["and"], "&&": ["||"], "||": ["&&"]}
_ARITHMETIC = (
    {"+": ["-"], "-": ["+"], "*": ["+", "/"], "/": ["*"], "%": ["/"], "++": ["--"], "--": ["++"]}
    | {"+=": ["=", "-="], "-=": ["+="], "*=": ["+="], "|=": ["&="], "&=": ["|="]}
    | {"<<": [">>"], ">>": ["<<"], "|": ["&"], "&": ["|"]}
)
_NUMBERS = {"integer", "number", "int_literal", "integer_literal"}
_NEGATIONS = {"not_operator", "unary_expression", "unary_operator"}
_TERNARIES = {"conditional_expression", "ternary_expression"}
_INDEXING = {"subscript", "subscript_expression", "index_expression"}
_OPTIONAL_ARGUMENTS = {"keyword_argument", "dictionary_splat"}
_RECEIVERS = {"self", "cls", "this"}
_NOT_A_NUMBER = re.compile(r"""["'`]|(^|[ (])\[|\b(str|list|tuple|join)\(""")
_KEEPS_THE_TYPE = re.compile(r"(?i)trim|lower|upper|abs|rev|clean|round|floor|ceil|normal|escape")
_TAKES_TYPES = re.compile(
    r"(.*\.)?(cast|make|new|super|require|TypeVar|isinstance|issubclass|[gs]etattr|hasattr)"
)


@dataclass(frozen=True)
class Edit:
    """Text to put in place of the bytes from `start` up to `stop`."""

    start: int
    stop: int
    text: str


@dataclass(frozen=True)
class Variable:
    type: str  # as it is declared, if it is
    since: int  # the byte from which it has a value


class Body:
    """One function's own code, which leaves out the functions and classes defined in it."""

    def __init__(self, source: Source, function: Node) -> None:
        self.source, self.grammar, self.function = source, source.grammar, function
        body = function.child_by_field_name("body")
        self.nodes = list(walk(body, self._is_open)) if body else []

    def _is_open(self, node: Node) -> bool:
        is_closed = node.is_extra or node.type in self.grammar.untouched
        return not is_closed and not self.source.is_definition(node)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The parameters, and where types don't stand in the way, what the body assigns."""
        found = {}
        for parameter in parts_of(self.function.child_by_field_name("parameters")):
            declared = parameter.child_by_field_name("type")
            names = [parameter, *(part for part in parts_of(parameter) if part != declared)]
            default = parameter.child_by_field_name("value") or parameter.child_by_field_name(
                "right"
            )
            for name in names:
                if name.type == "identifier" and name != default:
                    found[text_of(name)] = Variable(text_of(declared), 0)
        for node in [] if self.grammar.is_typed else self.nodes:
            if (target := self.target_of(node)) and target.type == "identifier":
                found.setdefault(text_of(target), Variable("", node.end_byte))
        return {name: found[name] for name in found if name not in _RECEIVERS and name != "_"}

    def target_of(self, node: Node) -> Node | None:
        """What `node` assigns to, if it is an assignment."""
        return node.named_child(0) if node.type in self.grammar.assignments else None

    def is_read(self, node: Node) -> bool:
        """Whether `node` is used as a value, and not as a name or as what is called or assigned."""
        parent = node.parent
        if parent is None or parent.type.endswith(("pattern", "pattern_list", "parameters")):
            return False
        fields = ["function", "name", "key", "attribute", "parameter"]
        if parent.type not in self.grammar.operations or "assign" in parent.type:
            fields.append("left")
        return all(parent.child_by_field_name(field) != node for field in fields)

    def is_plain(self, node: Node) -> bool:
        """Whether `node` needs no parentheses, wherever it is put."""
        return node.type in ("identifier", self.grammar.member, self.grammar.call, *_INDEXING)

    def members(self, nodes: list[Node], receiver: str) -> list[str]:
        """The names of the data that `nodes` take from `receiver`."""
        found = (
            text_of(node.named_children[-1])
            for node in nodes
            if node.type == self.grammar.member and text_of(node.named_child(0)) == receiver
            if node.parent and node.parent.child_by_field_name("function") != node
        )
        return [name for name in dict.fromkeys(found) if not name.startswith("__")]


def _put(node: Node, text: str) -> Edit:
    return Edit(node.start_byte, node.end_byte, text)


def _swap(body: Body, one: Node, other: Node) -> Iterator[Edit]:
    between = body.source.data[one.end_byte : other.start_byte].decode(errors="surrogateescape")
    yield Edit(one.start_byte, other.end_byte, text_of(other) + between + text_of(one))


def _sign_of(body: Body, node: Node | None) -> str:
    """An operation's first operator. It is empty for any other node."""
    signs = _signs(body, node) if node else []
    return signs[0].type if signs else ""


def _signs(body: Body, node: Node) -> list[Node]:
    is_operation = node.type in body.grammar.operations
    return [child for child in node.children if not child.is_named] if is_operation else []


def comparison(body: Body, node: Node) -> Iterator[Edit]:
    for sign in _signs(body, node):
        if sign.type != "in" or node.type == "comparison_operator":  # only Python has `not in`
            yield from (_put(sign, other) for other in _COMPARISONS.get(sign.type, []))


def logic(body: Body, node: Node) -> Iterator[Edit]:
    for sign in _signs(body, node):
        yield from (_put(sign, other) for other in _LOGIC.get(sign.type, []))


def arithmetic(body: Body, node: Node) -> Iterator[Edit]:
    """Nobody subtracts strings or lists, but anybody can join them in the wrong order."""
    for sign in _signs(body, node):
        others = body.grammar.operators.get(sign.type) or _ARITHMETIC.get(sign.type, [])
        if _NOT_A_NUMBER.search(text_of(node)):
            others = [other for other in others if other in ("=", "||")]
            if sign.type == "+" and len(operands := parts_of(node)) == 2:
                yield from _swap(body, *operands)
        yield from (_put(sign, other) for other in others)


def negation(body: Body, node: Node) -> Iterator[Edit]:
    """A `not` or a minus sign that is forgotten, or a `not` too many."""
    if node.type in _NEGATIONS and node.children[0].type in ("not", "!", "-"):
        operand = node.named_children[-1]
        inner = parts_of(operand)[0] if operand.type == "parenthesized_expression" else operand
        is_double = node.parent and node.parent.type in _NEGATIONS
        if not is_double and inner.type not in _NEGATIONS:
            yield _put(node, text_of(inner if _is_condition(node) else operand))
    elif body.is_plain(node) and _is_condition(node):
        yield _put(node, body.grammar.negation + text_of(node))


def _is_condition(node: Node) -> bool:
    parent = node.parent
    if parent and parent.type == "parenthesized_expression":
        return _is_condition(parent)
    if parent and parent.type == "conditional_expression":
        return node == parts_of(parent)[1]
    return bool(
        parent and (parent.type == "if_clause" or parent.child_by_field_name("condition") == node)
    )


def condition(body: Body, node: Node) -> Iterator[Edit]:
    """Half of a condition that is forgotten, or a choice that is made the wrong way round."""
    if _sign_of(body, node) in (*_LOGIC, "??"):
        yield from (_put(node, text_of(operand)) for operand in parts_of(node))
    elif node.type in _TERNARIES and len(parts := parts_of(node)) == 3:
        one, other = parts[::2] if node.type == "conditional_expression" else parts[1:]
        if other.type not in (*_TERNARIES, "lambda"):
            yield from _swap(body, one, other)


def constant(body: Body, node: Node) -> Iterator[Edit]:
    """A number that is off by one or by a digit. Nobody writes `x + 0`, `x * 1` or `-0`."""
    if _sign_of(body, node) in ("+", "-") and text_of(parts_of(node)[-1]) == "1":
        yield _put(node, text_of(parts_of(node)[0]))
    if node.type in _NUMBERS and re.fullmatch(r"0|[1-9][0-9]{0,8}", text_of(node)):
        number, sign = int(text_of(node)), _sign_of(body, node.parent)
        least = 1 if node.parent and node.parent.type in _NEGATIONS else 0
        if sign and sign not in (*_COMPARISONS, *_LOGIC, "=", "..", "..="):
            least = 1 if sign[0] in "+-" else 2
        is_round = number >= 100 and number % 100 == 0
        others = [number // 10, number * 10] if is_round else [number - 1, number + 1]
        yield from (_put(node, str(other)) for other in others if other >= least)


def lookalike(body: Body, node: Node) -> Iterator[Edit]:
    """`True` for `False`, `min` for `max`, `break` for `continue`."""
    if node.named_child_count or not (other := body.grammar.confusable.get(text_of(node))):
        return
    parent = node.parent
    is_member = parent and parent.type == body.grammar.member and parent.children[-1] == node
    called = parent if parent and is_member else node
    is_called = called.parent and called.parent.child_by_field_name("function") == called
    is_keyword = node.type.startswith(("true", "false", "boolean", "break", "continue"))
    if is_called or (is_keyword and not _is_condition(node)):
        yield _put(node, other)


def arguments(body: Body, node: Node) -> Iterator[Edit]:
    """Two that are swapped, or one that is not passed on."""
    listed = node.child_by_field_name("arguments")
    if not listed or listed.type not in ("arguments", "argument_list") or _takes_types(node):
        return
    given = parts_of(listed)
    for one, other in pairwise(given):
        known = filter(None, (body.variables.get(text_of(each)) for each in (one, other)))
        would_compile = not body.grammar.is_typed or len({each.type for each in known}) < 2
        if body.is_plain(one) and body.is_plain(other) and would_compile:
            yield from _swap(body, one, other)
    for index, argument in enumerate([] if body.grammar.is_typed else given):
        is_last = index > 0 and argument == given[-1]
        if argument.type not in _OPTIONAL_ARGUMENTS and not is_last:
            continue
        after = argument.next_sibling
        if index and given[index - 1].end_point.row == argument.start_point.row:
            yield Edit(given[index - 1].end_byte, argument.end_byte, "")
        elif given[index + 1 :] and given[index + 1].start_point.row == argument.end_point.row:
            yield Edit(argument.start_byte, given[index + 1].start_byte, "")
        else:
            has_comma = after and after.type == ","
            yield Edit(
                argument.start_byte, (after if after and has_comma else argument).end_byte, ""
            )


def _takes_types(call: Node) -> bool:
    return bool(_TAKES_TYPES.fullmatch(text_of(call.child_by_field_name("function"))))


def call(body: Body, node: Node) -> Iterator[Edit]:
    """A call that is forgotten: `x` for `abs(x)` or for `x.strip()`."""
    if node.type != body.grammar.call or _takes_types(node) or not body.is_read(node):
        return
    if node.parent and node.parent.type in ("expression_statement", "raise_statement", "await"):
        return
    function = node.child_by_field_name("function")
    given = parts_of(node.child_by_field_name("arguments"))
    if body.grammar.is_typed and not _KEEPS_THE_TYPE.search(text_of(function).rpartition(".")[2]):
        return
    if len(given) == 1 and body.is_plain(given[0]) and text_of(given[0]) not in _RECEIVERS:
        yield _put(node, text_of(given[0]))
    elif not given and function and function.type == body.grammar.member:
        receiver = function.named_children[0]
        if text_of(receiver) not in (*_RECEIVERS, "super()", "super"):
            yield _put(node, text_of(receiver))


def variable(body: Body, node: Node) -> Iterator[Edit]:
    """The wrong one of the function's variables, or of the attributes that it uses."""
    if node.type == "identifier" and (own := body.variables.get(text_of(node))):
        others = [
            name
            for name, other in body.variables.items()
            if other.since <= node.start_byte
            if other.type == own.type or not (other.type and own.type)
        ]
        if body.is_read(node):
            yield from _instead(node, others, node.parent)
    elif node.type == body.grammar.member and _is_own_data(body, node) and body.is_read(node):
        others = body.members(body.nodes, text_of(node.named_child(0)))
        yield from _instead(node.named_children[-1], others, node.parent)


def attribute(body: Body, node: Node) -> Iterator[Edit]:
    """The wrong one of its class's attributes. This gives even a getter a fault."""
    if node.type == body.grammar.member and _is_own_data(body, node):
        scope = body.function.parent
        while scope and scope.parent and scope.type not in body.grammar.scopes:
            scope = scope.parent
        others = body.members(list(walk(scope)) if scope else [], text_of(node.named_child(0)))
        own = text_of(body.function.child_by_field_name("name"))
        yield from _instead(node.named_children[-1], [o for o in others if o != own], node.parent)


def _is_own_data(body: Body, member: Node) -> bool:
    receivers = {
        *_RECEIVERS,
        *re.findall(r"\w+", text_of(body.function.child_by_field_name("receiver")))[:1],
    }
    receiver = text_of(member.named_child(0))
    return receiver in receivers and bool(body.members([member], receiver))


def _instead(name: Node, others: list[str], around: Node | None) -> Iterator[Edit]:
    """One that is already beside it would make nonsense, such as `a == a`."""
    used = {text_of(name), *re.findall(r"\w+", text_of(around).partition("\n")[0])}
    yield from (_put(name, other) for other in [o for o in others if o not in used][:MAX_NAMES])


def keyword(body: Body, node: Node) -> Iterator[Edit]:
    """A `return` or an `await` that is forgotten before a call."""
    is_wanted = node.type in ("return_statement", "await", "await_expression")
    if is_wanted and not body.grammar.is_typed:
        yield from (_put(node, text_of(p)) for p in parts_of(node) if p.type == body.grammar.call)


def dropped(body: Body, node: Node) -> Iterator[Edit]:
    if len(statements := _statements(body, node)) > 1:
        yield from (_put(s, "") for s in statements if _is_an_action(body, s))


def swapped(body: Body, node: Node) -> Iterator[Edit]:
    """Two statements in the wrong order, where one changes what the other uses."""
    for one, other in pairwise(_statements(body, node)):
        if _is_an_action(body, one) and _is_an_action(body, other):
            first, second = ({*re.findall(r"\w+(?:\.\w+)?", text_of(s))} for s in (one, other))
            changed = {re.split(r"[ (\[]", text_of(s))[0] for s in (one, other)}
            if changed & first & second:
                yield from _swap(body, one, other)


def _statements(body: Body, node: Node) -> list[Node]:
    """A block's statements, but for a docstring."""
    parts = parts_of(node) if node.type in body.grammar.blocks else []
    return [part for part in parts if [p.type for p in parts_of(part)] != ["string"]]


def _is_an_action(body: Body, statement: Node) -> bool:
    """Whether it calls or updates something. Without one that defines a name, nothing would run."""
    is_wrapped = statement.type == "expression_statement"
    node = parts_of(statement)[0] if is_wrapped else statement
    if (target := body.target_of(node)) is None:
        return (is_wrapped and node.type == body.grammar.call) or bool(_sign_of(body, node))
    if node.type.endswith("declaration"):
        return False
    known = body.variables.get(text_of(target))
    is_new = target.type == "identifier" and not (known and known.since <= node.start_byte)
    return not (is_new and not body.grammar.is_typed) and "pattern" not in target.type


# Each with its weight: how likely it is to be tried first, among those that fit a function.
OPERATORS: dict[Callable[[Body, Node], Iterator[Edit]], float] = {
    comparison: 4,
    logic: 3,
    arithmetic: 3,
    negation: 3,
    constant: 3,
    lookalike: 3,
    condition: 2,
    arguments: 2,
    call: 1.5,
    variable: 1.5,
    keyword: 0.5,
    dropped: 0.5,
    swapped: 0.5,
    attribute: 0,  # only when all else has been tried, since it depends on more than the function
}
