"""A digest of the code that decodes a plugin's examples, so that editing it rebuilds their cache.

It starts from the source's class and attributes, and follows every name that their code uses, as far as the code is
the user's own. So comments, and the rest of the same file, can change at no cost.
"""

import ast
import contextlib
import dis
import functools
import glob
import inspect
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from datamods.pipeline.fingerprint import digest

_ASSIGNMENTS = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF")
_WRAPPED = ("__wrapped__", "__func__", "fget", "func", "args", "keywords")


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | bytes | None)


def _shown(value: Any) -> str:
    """Returns a constant as text that is the same in every process."""
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value) if _is_constant(value) else ""


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


@functools.cache
def _is_installed(package: str) -> bool:
    """Returns whether a package lies among installed ones. That may be anywhere: in another environment, say."""
    module = sys.modules.get(package)
    place = next(iter(getattr(module, "__path__", ())), None) or getattr(module, "__file__", None)
    return bool(place and next(glob.iglob("*.dist-info", root_dir=os.path.dirname(place)), None))


class _Walk:
    def __init__(self, package: str) -> None:
        self.package, self.seen = package, dict[int, Any]()
        self.parts: list[str] = []
        self.values: list[tuple[str, str]] = []
        self.assigned: set[str] = set()  # Names that the code sets, such as a counter's, whose values mean nothing.

    def is_own(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        library = package in sys.stdlib_module_names or (package != self.package and _is_installed(package))
        return package != "datamods" and not library

    def named(self, name: str, value: Any, module: str) -> None:
        """A list or an array may be changed while the program runs, so it counts by the statement that makes it."""
        if _is_constant(value):
            self.values.append((name, _shown(value)))
        elif not isinstance(value, types.FunctionType | types.ModuleType | type):
            with contextlib.suppress(OSError, TypeError, KeyError, SyntaxError):
                for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module]))):
                    targets = getattr(node, "targets", [node.target] if isinstance(node, ast.AnnAssign) else [])
                    if any(getattr(part, "id", None) == name for target in targets for part in ast.walk(target)):
                        self.parts.append(ast.dump(node))
        self.visit(value)

    def visit(self, thing: Any) -> None:
        if id(thing) in self.seen or isinstance(thing, types.ModuleType) or _is_constant(thing):
            return
        self.seen[id(thing)] = thing
        if isinstance(thing, types.FunctionType) and self.is_own(thing.__module__):
            self._function(thing)
        elif isinstance(thing, type):
            for base in (base for base in thing.__mro__ if self.is_own(base.__module__)):
                for name, value in vars(base).items():
                    if callable(value) or not name.startswith("__"):
                        self.named(name, value, base.__module__)
        elif isinstance(thing, dict | list | tuple):
            for value in filter(callable, thing.values() if isinstance(thing, dict) else thing):
                self.visit(value)
        else:
            wraps = callable(thing) or hasattr(thing, "__get__")
            for inner in (type(thing), *(getattr(thing, name, None) for name in _WRAPPED if wraps)):
                self.visit(inner)

    def _function(self, function: types.FunctionType) -> None:
        names: list[str] = []
        for code in _codes(function.__code__):
            steps = list(dis.get_instructions(code))
            self.parts += [f"{step.opname} {_shown(step.argval)}" for step in steps]
            if code.co_name != "__init__":
                self.assigned |= {step.argval for step in steps if step.opname in _ASSIGNMENTS}
            names += code.co_names
        defaults = {f"default {at}": value for at, value in enumerate(function.__defaults__ or ())}
        bound = defaults | (function.__kwdefaults__ or {}) | dict(inspect.getclosurevars(function).nonlocals)
        for name, value in bound.items():
            self.named(name, value, function.__module__)
        spaces = [function.__globals__]
        for space in spaces:  # Modules of the user's that the code names are appended, and searched in turn.
            for name in (name for name in dict.fromkeys(names) if name in space):
                if not isinstance(value := space[name], types.ModuleType):
                    self.named(name, value, space.get("__name__", ""))
                elif self.is_own(value.__name__) and not any(vars(value) is one for one in spaces):
                    spaces.append(vars(value))


def code_digest(kind: type, attributes: Mapping[str, Any]) -> str:
    """Takes a source's class and its `vars`. Our own sources have none: the cache's `FORMAT` stands for their code."""
    walk = _Walk(kind.__module__.partition(".")[0])
    if not walk.is_own(kind.__module__):
        return ""
    walk.visit(kind)
    for name, value in attributes.items():
        if _is_constant(value) or callable(value):
            walk.named(name, value, "")
    return digest([walk.parts, [value for value in walk.values if value[0] not in walk.assigned]])
