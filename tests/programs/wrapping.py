"""Following a report's remedy, as a user would: by editing the source."""

import ast
import inspect
import re
import textwrap

import safenum


def as_remedied(fun, remedy):
    """`fun`, with the lines that the remedy names in a function under `accurate`.

    Those may be in a function that `fun` calls by a global name.
    """
    dtype = safenum.DoubleWord if "DoubleWord" in remedy else None
    found = re.match(r"Wrap (?:lines? (\d+)(?:-(\d+))? of|the (?:whole )?function)", remedy)
    assert found, remedy
    if not found[1] or fun.__name__ == "<lambda>":
        return safenum.accurate(fun, dtype=dtype)
    first, last = int(found[1]), int(found[2] or found[1])
    names = {**fun.__globals__, "_wrap": lambda part: safenum.accurate(part, dtype=dtype)}
    module = ast.parse(inspect.getsource(inspect.getmodule(fun)))
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    (edited,) = (node for node in functions if node.lineno < first <= node.end_lineno)
    _wrap(edited, first, last)
    for node in functions:
        if node is edited or node.name == fun.__name__:
            node.decorator_list = []
            exec(ast.unparse(node), names)
    return names[fun.__name__]


def _wrap(function, first, last):
    body = function.body
    part = [statement for statement in body if first <= statement.lineno <= last]
    start, end = body.index(part[0]), body.index(part[-1]) + 1
    known = {argument.arg for argument in function.args.args} | _names(body[:start], ast.Store)
    taken = ", ".join(sorted(known & _names(part, ast.Load)))
    given = ", ".join(sorted(_names(part, ast.Store) & _names(body[end:], ast.Load)))
    lines = [*map(ast.unparse, part), f"return {given}"]
    call = f"{given} =" if body[end:] else "return"
    text = textwrap.indent("\n".join(lines), "    ")
    body[start:end] = ast.parse(f"def _part({taken}):\n{text}\n{call} _wrap(_part)({taken})").body


def _names(statements, use):
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}
