"""Finds mistyped names in a config before anything is built from it."""

import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any

import hydra.utils

from datamods.errors import ConfigError, suggest
from datamods.settings import Settings

_HYDRAS = {"_target_", "_partial_", "_convert_", "_recursive_", "_args_"}


def refuse_unknown(key: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            advice = suggest(str(name), known) if known else "It has none."
            raise ConfigError(f"{f'{key}.{name}'.lstrip('.')} is not a setting. {advice}")


def _parameters(target: Callable[..., Any]) -> list[str] | None:
    """Returns the names that a target takes, or None if it may take any.

    Keras' own classes take `**kwargs` only to hand them to their bases, whose names therefore count.
    """
    if inspect.isclass(target) and issubclass(target, Settings):
        return list(target.attributes())
    chain = (
        [vars(base)["__init__"] for base in target.__mro__ if "__init__" in vars(base)]
        if inspect.isclass(target)
        else [target]
    )
    names, optimizer = list[str](), any(base.__name__ == "BaseOptimizer" for base in getattr(target, "__mro__", ()))
    for function in (function for function in chain if function is not object.__init__):
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            return None
        names += [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name != "self"]
        if not any(p.kind == p.VAR_KEYWORD for p in parameters):
            return names
        if not optimizer:
            return None
    return names


def _nested(target: Any, name: str) -> Iterator[type[Settings]]:
    """Yields the class of a setting that has settings of its own, such as `cache`."""
    if inspect.isclass(target) and issubclass(target, Settings):
        annotation = target.model_fields[target.attributes()[name]].annotation
        kinds = getattr(annotation, "__args__", None) or [annotation]
        yield from (
            kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, Settings) and name != "augment"
        )


def check_names(node: Any, key: str = "", target: Any = None) -> None:
    """Compares the keys of every node that has a `_target_` with what that takes. Importing those takes seconds."""
    if not isinstance(node, dict):
        return
    if isinstance(node.get("_target_"), str):
        try:
            target = hydra.utils.get_object(node["_target_"])
        except (ImportError, ValueError):  # Building it says so.
            return
    ours = {"task"} if key == "model" else set()
    given = [name for name in node if name not in _HYDRAS | ours]
    if target is not None and (known := _parameters(target)) is not None:
        refuse_unknown(
            key, given, [*(name for name in known if name not in ("spec", "module", "steps_per_epoch")), *ours]
        )
    for name, value in node.items():
        check_names(value, f"{key}.{name}".lstrip("."), next(_nested(target, name), None) if name in given else None)
