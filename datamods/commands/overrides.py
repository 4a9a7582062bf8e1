"""Command-line overrides: paths taken as typed, and advice when a name is wrong."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from datamods.formats.files import absolute, is_url

_PATH_KEY = re.compile(r"resume|(?!data\.columns\.).*[._](path|dir)|data\.(head_boxes|extra\w*\..*)")
_MAYBE_PATH_KEY = re.compile(r"data\.(mean|skeleton)")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def flatten(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, Mapping) and node:
        for key, value in node.items():
            yield from flatten(value, f"{prefix}.{key}" if prefix else str(key))
    else:
        yield prefix, node


def places_in(data: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings of a datamodule that say where its files are."""
    return {key: value for key, value in data.items() if key.endswith(("path", "_dir"))}


def is_path(key: str, value: Any) -> bool:
    if _MAYBE_PATH_KEY.fullmatch(key):
        return isinstance(value, str) and bool(re.search(r"[./]", value)) and not re.fullmatch(r"-?\d*\.\d*", value)
    return bool(_PATH_KEY.fullmatch(key)) and not ("low_path" in key and value == "bicubic")


def anchored(node: Any, key: str = "data") -> Any:
    """Returns the `data` settings with absolute paths, so that a saved run opens from any folder."""
    if isinstance(node, dict):
        return {name: anchored(value, f"{key}.{name}") for name, value in node.items()}
    if isinstance(node, list):
        return [anchored(value, key) for value in node]
    return absolute(node) if isinstance(node, str) and node and is_path(key, node) and not is_url(node) else node


def quoted(text: str) -> str:
    return "'" + re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + ("\\'" if found[2] else ""), text) + "'"


def as_typed(override: str, sweeping: bool = False) -> str:
    """Quotes a path or a pattern that Hydra would reject or misread, such as `my data/é`, `a=b` or `2024_01`."""
    override = re.sub(
        r"^(?=(data\.extra\w*|trainer\.rate_scales)\.[^.=]+=)", "++", override
    )  # The user names these keys.
    name, equals, value = override.partition("=")
    if (
        not equals
        or override.startswith("-")
        or not (is_path(key_of(override), value) or key_of(override) == "data.group")
        or value in ("", "null")
        or value[0] in "'\""
    ):
        return override
    if not os.path.exists(os.path.expanduser(value)):
        try:
            parsed = OverridesParser.create().parse_override(override)
            if (sweeping if parsed.is_sweep_override() else isinstance(parsed.value(), list | dict)) or "${" in value:
                return override
        except HydraException:
            pass
    return f"{name}={quoted(value.replace('${', chr(92) + '${'))}"
