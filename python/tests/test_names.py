"""The package relies on nothing that Python or a library may change without notice."""

import ast
import re

from rig import CLONE


def test_no_private_name_of_anothers_is_used():
    files = (CLONE / "python/src").rglob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    own, used = set(), set()
    for node in nodes:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                own.add(name)
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                own.add(name)
            case ast.Attribute(_, name):
                used.add(name)
            case ast.Import(names) | ast.ImportFrom(_, names, 0):
                used.update(".".join([getattr(node, "module", ""), *(alias.name for alias in names)]).split("."))
    assert {"asyncio", "_writer"} <= used
    used.discard("_typeshed")  # Only type checkers have it.
    assert {name for name in used - own if re.fullmatch(r"_\w*[^_]", name)} == set()
