"""What each language's tree-sitter grammar calls the things that faults are planted in."""

import posixpath
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace

import tree_sitter_go
import tree_sitter_javascript
import tree_sitter_python
import tree_sitter_rust
import tree_sitter_typescript


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _both_ways(text: str) -> dict[str, str]:
    pairs = dict(word.split("/") for word in text.split())
    return pairs | {two: one for one, two in pairs.items()}


@dataclass(frozen=True, eq=False)
class Grammar:
    """The sets hold types of node."""

    load: Callable[[], object]
    functions: Set[str]
    scopes: Set[str]  # classes and the like, which qualify a function's name
    untouched: Set[str]  # types, imports, assertions and macros
    blocks: Set[str]
    loops: Set[str]  # those that a fault could keep from ending
    operations: Set[str]  # an operator between two operands
    assignments: Set[str]
    call: str
    member: str  # `a.b`
    confusable: Mapping[str, str]  # names and keywords that are mistaken for each other
    negation: str = "!"
    is_typed: bool = False  # then a wrong type, or a missing argument, would not compile
    operators: Mapping[str, list[str]] = field(default_factory=dict)  # slips of its own


PYTHON = Grammar(
    tree_sitter_python.language,
    functions=_words("function_definition"),
    scopes=_words("class_definition"),
    untouched=_words(
        "type decorator assert_statement import_statement import_from_statement case_pattern "
        "global_statement nonlocal_statement type_alias_statement format_specifier"
    ),
    blocks=_words("block"),
    loops=_words("while_statement"),
    operations=_words("binary_operator boolean_operator comparison_operator augmented_assignment"),
    assignments=_words("assignment"),
    call="call",
    member="attribute",
    confusable=_both_ways(
        "True/False break/continue min/max any/all startswith/endswith lower/upper lstrip/rstrip "
        "keys/values append/extend floor/ceil find/rfind partition/rpartition "
        "ljust/rjust loads/dumps int/float list/tuple str/repr get/pop "
        "getattr/hasattr removeprefix/removesuffix dirname/basename"
    ),
    negation="not ",
    operators={"/": ["//", "*"], "//": ["/", "%"], "%": ["//"], "**": ["*"]},
)
JAVASCRIPT = Grammar(
    tree_sitter_javascript.language,
    functions=_words(
        "function_declaration generator_function_declaration method_definition "
        "function_expression generator_function arrow_function"
    ),
    scopes=_words("class_declaration abstract_class_declaration class internal_module"),
    untouched=_words(
        "decorator type_annotation type_arguments type_parameters type_alias_declaration "
        "interface_declaration literal_type type_query"
    ),
    blocks=_words("statement_block"),
    loops=_words("while_statement do_statement for_statement"),
    operations=_words("binary_expression augmented_assignment_expression update_expression"),
    assignments=_words("assignment_expression variable_declarator"),
    call="call_expression",
    member="member_expression",
    confusable=_both_ways(
        "true/false break/continue min/max some/every startsWith/endsWith push/unshift pop/shift "
        "toLowerCase/toUpperCase trimStart/trimEnd padStart/padEnd keys/values floor/ceil "
        "indexOf/lastIndexOf find/findIndex slice/splice replace/replaceAll parseInt/parseFloat"
    ),
    operators={"??": ["||"]},
)
TYPESCRIPT = replace(JAVASCRIPT, load=tree_sitter_typescript.language_typescript, is_typed=True)
TSX = replace(TYPESCRIPT, load=tree_sitter_typescript.language_tsx)
GO = Grammar(
    tree_sitter_go.language,
    functions=_words("function_declaration method_declaration"),
    scopes=_words(""),
    untouched=_words("type_arguments type_declaration array_type"),
    blocks=_words("statement_list"),
    loops=_words("for_statement"),
    operations=_words("binary_expression assignment_statement inc_statement dec_statement"),
    assignments=_words("assignment_statement short_var_declaration"),
    call="call_expression",
    member="selector_expression",
    confusable=_both_ways(
        "true/false break/continue min/max Min/Max HasPrefix/HasSuffix TrimPrefix/TrimSuffix "
        "TrimLeft/TrimRight ToLower/ToUpper Index/LastIndex Floor/Ceil Before/After"
    ),
    is_typed=True,
)
RUST = Grammar(
    tree_sitter_rust.language,
    functions=_words("function_item"),
    scopes=_words("impl_item trait_item mod_item"),
    untouched=_words(
        "attribute_item macro_invocation macro_definition use_declaration type_arguments "
        "array_type match_pattern"
    ),
    blocks=_words("block"),
    loops=_words("while_expression loop_expression"),
    operations=_words("binary_expression compound_assignment_expr range_expression"),
    assignments=_words("assignment_expression let_declaration"),
    call="call_expression",
    member="field_expression",
    confusable=_both_ways(
        "true/false break/continue min/max any/all starts_with/ends_with is_some/is_none "
        "is_ok/is_err to_lowercase/to_uppercase trim_start/trim_end first/last find/rfind "
        "floor/ceil skip/take strip_prefix/strip_suffix push_back/push_front pop_back/pop_front "
        "checked_add/checked_sub saturating_add/saturating_sub wrapping_add/wrapping_sub"
    ),
    is_typed=True,
    operators={"..": ["..="], "..=": [".."]},
)

_BY_SUFFIX = {
    ".py": PYTHON,
    **dict.fromkeys([".js", ".jsx", ".mjs", ".cjs"], JAVASCRIPT),
    **dict.fromkeys([".ts", ".mts", ".cts"], TYPESCRIPT),
    ".tsx": TSX,
    ".go": GO,
    ".rs": RUST,
}


def grammar_of(path: str) -> Grammar | None:
    return _BY_SUFFIX.get(posixpath.splitext(path)[1])
