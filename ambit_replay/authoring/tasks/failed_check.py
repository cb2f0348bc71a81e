"""Says what the statement at which a Python test fails looks at, and what it expects of that."""

import ast

from ambit_replay.authoring.fairness.sources import parse_python
from ambit_replay.authoring.tasks.pytest_plugin.checks import NAME_MARK

_MAX_CHARACTERS = 300
# What is expected of the first operand, by pytest's operator and by the name of unittest's method.
_RELATIONS = {
    **dict.fromkeys(("Eq", "Equal", "Equals", "ListEqual", "DictEqual", "TupleEqual", "SetEqual"), "equal"),
    **dict.fromkeys(("NotEq", "NotEqual"), "differ from"),
    **dict.fromkeys(("Lt", "Less"), "be less than"),
    **dict.fromkeys(("LtE", "LessEqual"), "be at most"),
    **dict.fromkeys(("Gt", "Greater"), "be more than"),
    **dict.fromkeys(("GtE", "GreaterEqual"), "be at least"),
    "Is": "be",
    "IsNot": "not be",
    "In": "be in",
    "NotIn": "not be in",
    "IsInstance": "be an instance of",
    "NotIsInstance": "not be an instance of",
    "Regex": "match",
}
_CONVERSES = {
    **{each: each for each in ("equal", "differ from", "be", "not be")},
    "be in": "contain",
    "not be in": "not contain",
}
_STATES = {"True": "be true", "False": "be false", "IsNone": "be None", "IsNotNone": "not be None"}


def check_at(source: str, line: int) -> tuple[str, str] | None:
    """Return the code and the expectation of the check on a line. `NAME_MARK` starts each name in them."""
    module = parse_python(source)
    around = [
        each
        for each in (ast.walk(module) if module else ())
        if isinstance(each, ast.stmt) and each.lineno <= line <= (each.end_lineno or 0)
    ]
    if not around or not (found := _parts(around[-1], around)):
        return None
    subject, expectation, *operands = found
    code, *others = (_marked(each) for each in (subject, *operands))
    text = " ".join([expectation, *others])
    return (code, text) if len((code + text).replace(NAME_MARK, "")) <= _MAX_CHARACTERS else None


def _parts(statement: ast.stmt, around: list[ast.stmt]) -> tuple[ast.expr, str, *tuple[ast.expr, ...]] | None:
    match statement:
        case ast.Assert(test=ast.Compare(left=left, ops=[operator], comparators=[right])):
            return _relation(left, _RELATIONS[type(operator).__name__], right)
        case ast.Assert(test=ast.UnaryOp(op=ast.Not(), operand=subject)):
            return subject, "be false"
        case ast.Assert(test=subject):
            return subject, "be true"
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id="self"), attr=name)) as call):
            return _of_unittest(name.removeprefix("assert"), call)
        case ast.Expr(value=subject) | ast.Assign(value=subject):
            return (subject, "raise", error) if (error := _awaited_error(around)) else (subject, "work")
    return None


def _of_unittest(name: str, call: ast.Call) -> tuple[ast.expr, str, *tuple[ast.expr, ...]] | None:
    match call.args:
        case [error, function, *arguments] if name == "Raises":
            return ast.Call(function, arguments, call.keywords), "raise", error
        case [subject, *_] if name in _STATES:
            return subject, _STATES[name]
        case [left, right, *_] if name in _RELATIONS:
            return _relation(left, _RELATIONS[name], right)
    return None


def _relation(left: ast.expr, relation: str, right: ast.expr) -> tuple[ast.expr, str, ast.expr]:
    """Take for the subject the side that does more, since many tests put what they expect first."""

    def activity(side: ast.expr) -> tuple[bool, bool]:
        is_named = any(isinstance(each, ast.Name) for each in ast.walk(side))
        return isinstance(side, ast.Call | ast.Attribute | ast.Subscript), is_named

    if relation in _CONVERSES and activity(right) > activity(left):
        return right, _CONVERSES[relation], left
    return left, relation, right


def _awaited_error(around: list[ast.stmt]) -> ast.expr | None:
    """Return the exception that a `with` block around a statement waits for."""
    for item in (item for each in around if isinstance(each, ast.With) for item in each.items):
        match item.context_expr:
            case ast.Call(func=called, args=[error, *_]) if "raises" in ast.unparse(called).lower():
                return error
    return None


def _marked(expression: ast.expr) -> str:
    for each in ast.walk(expression):
        if isinstance(each, ast.Name):
            each.id = NAME_MARK + each.id
    return ast.unparse(expression)
