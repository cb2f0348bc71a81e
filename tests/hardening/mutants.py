"""Small faults to put in a module's functions, one at a time."""

import ast
import copy
import types
from collections import Counter
from dataclasses import dataclass

_COMPARISONS = {
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Lt: [ast.LtE, ast.GtE],
    ast.LtE: [ast.Lt, ast.Gt],
    ast.Gt: [ast.GtE, ast.LtE],
    ast.GtE: [ast.Gt, ast.Lt],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
}
_OPPOSITES = {"all": "any", "any": "all", "min": "max", "max": "min"}


@dataclass
class Mutant:
    """`code` replaces that of `function`. `lines` are those of the statement that it alters."""

    function: str
    change: str
    lines: range
    function_lines: range
    code: types.CodeType


def mutants_of(path, wanted):
    """`wanted` is asked about the name of each function, and of each method as `Class.method`."""
    module = ast.parse(path.read_text())
    for top in module.body:
        owner = top.name if isinstance(top, ast.ClassDef) else None
        for function in top.body if owner else [top]:
            if isinstance(function, ast.FunctionDef):
                name = f"{owner}.{function.name}" if owner else function.name
                if wanted(name):
                    yield from _mutants_in(function, name, path)


def _mutants_in(function, name, path):
    seen = Counter()
    for holder, field, position, statement in list(_places(function, function)):
        original = getattr(holder, field)
        node = original if position is None else original[position]
        for other in _faults(node, holder, field):
            changed = other if position is None else [*original[:position], other, *original[position + 1 :]]
            setattr(holder, field, changed)
            code = _compiled(function, path)
            setattr(holder, field, original)
            lines = (range(each.lineno, each.end_lineno + 1) for each in (statement, function))
            change = f"{_brief(node)} -> {_brief(other)}"
            seen[change] += 1
            yield Mutant(name, change if seen[change] == 1 else f"{change} #{seen[change]}", *lines, code)


def _places(node, statement):
    """Where each node is. The words of a refusal, types and defaults decide nothing, or are not code."""
    if isinstance(node, ast.Raise | ast.JoinedStr | ast.arguments):
        return
    for field, value in ast.iter_fields(node):
        if field in ("annotation", "returns", "decorator_list"):
            continue
        for position, child in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if isinstance(child, ast.AST):
                around = child if isinstance(child, ast.stmt) else statement
                yield node, field, position, around
                yield from _places(child, around)


def _faults(node, holder, field):
    if field in ("test", "ifs"):
        yield from (ast.Constant(True), ast.Constant(False))
    match node:
        case ast.Raise() | ast.Continue() | ast.Expr(ast.Call()):
            yield ast.Pass()
        case ast.BoolOp(operator, values):
            yield ast.BoolOp(ast.Or() if isinstance(operator, ast.And) else ast.And(), values)
            for number in range(len(values)):
                rest = values[:number] + values[number + 1 :]
                yield ast.BoolOp(operator, rest) if len(rest) > 1 else rest[0]
        case ast.UnaryOp(ast.Not(), operand):
            yield operand
        case ast.Compare():
            yield from _other_comparisons(node)
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)) if not isinstance(holder, ast.Slice):
            yield ast.Constant(value + 1)
        case ast.Call(ast.Name(name), arguments, keywords) if name in _OPPOSITES:
            yield ast.Call(ast.Name(_OPPOSITES[name], ast.Load()), arguments, keywords)


def _other_comparisons(node):
    for number, operator in enumerate(node.ops):
        for other in _COMPARISONS[type(operator)]:
            yield ast.Compare(
                node.left, [*node.ops[:number], other(), *node.ops[number + 1 :]], node.comparators
            )
    # Comparing two tuples is several checks, any of which could be forgotten.
    left, right = node.left, node.comparators[0]
    if isinstance(left, ast.Tuple) and isinstance(right, ast.Tuple):
        for number in range(len(left.elts)):
            one, other = (
                ast.Tuple(each.elts[:number] + each.elts[number + 1 :], ast.Load()) for each in (left, right)
            )
            yield ast.Compare(one, node.ops, [other])


def _compiled(function, path):
    bare = copy.copy(function)
    bare.decorator_list = []
    module = compile(ast.fix_missing_locations(ast.Module([bare], [])), str(path), "exec")
    return next(each for each in module.co_consts if getattr(each, "co_name", None) == function.name)


def _brief(node):
    text = ast.unparse(node)
    return text if len(text) <= 90 else f"{text[:55]} ... {text[-30:]}"
