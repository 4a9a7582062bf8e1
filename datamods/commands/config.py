"""From overrides to a plain config, and from that to objects."""

import contextlib
import difflib
import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import hydra.utils
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, InstantiationException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from datamods.commands.names import refuse_unknown
from datamods.commands.overrides import anchored, as_typed, flatten, key_of
from datamods.commands.search_path import config_folders
from datamods.errors import ConfigError, DatamodsError, suggest
from datamods.settings import SettingError, Settings

if TYPE_CHECKING:
    from datamods.pipeline.module import DataModule

Config = dict[str, Any]

GROUPS = ("data", "model", "strategy", "experiment")
KEYS = ("seed", "precision", "resume", "optimizer", "schedule", "data", "model", "strategy", "trainer")
LENGTHS = ("trainer.steps", "trainer.epochs")  # The one that is given last decides.
_CHANCE = 0.5
SAVED = "datamods_saved_run"
_NO_HYDRA_LOGS = ({"override hydra/job_logging": "none"}, {"override hydra/hydra_logging": "none"})


def _composed(name: str, overrides: Sequence[str], config_dir: str | None) -> DictConfig:
    # Hydra's public `compose` needs its global instance, which may belong to the caller's own app.
    Plugins.instance()  # Registers the kinds of config source.
    path = ConfigSearchPathImpl()
    path.append("hydra", "pkg://hydra.conf")
    for provider, folder in config_folders().items():
        path.append(provider, f"file://{folder}")
    if config_dir:
        path.append("command-line", f"file://{os.path.abspath(config_dir)}")
    path.append("schema", "structured://")
    return ConfigLoaderImpl(path).load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)


def _unknown_key(key: str, name: str, overrides: Sequence[str], config_dir: str | None) -> ConfigError:
    groups = [override.partition(",")[0] for override in overrides if key_of(override) in GROUPS]
    known = OmegaConf.to_container(_composed(name, groups, config_dir))
    leaves = [leaf for leaf, _ in flatten(known) if not leaf.startswith("hydra.")]
    keys = {leaf.rsplit(".", cut)[0] for leaf in leaves for cut in range(leaf.count(".") + 1)} | set(GROUPS)
    if key in keys:
        return ConfigError(f"{key} cannot be set, because another override has removed what it belongs to. Drop one.")
    if isinstance(known, dict) and key.removeprefix("data.") in settings_class(known["data"]).attributes().keys() - {
        key
    }:
        return ConfigError(f"{key} is not listed in this data's config. Write +{key}.")
    if (op := re.match(r"data\.augment\.(\w+)", key)) and op[0] not in keys:
        ops = [other.split(".")[2] for other in keys if re.fullmatch(r"data\.augment\.\w+", other)]
        if not difflib.get_close_matches(op[1], ops, cutoff=0.7):
            return ConfigError(f"{op[0]} is not an op that suits this data. Choose from: {', '.join(sorted(ops))}.")
    nearest = [other for other in sorted(keys, key=len) if other.endswith(f".{key}")] or difflib.get_close_matches(
        key, keys
    )
    advice = f"Did you mean {nearest[0]}? " if nearest else ""
    return ConfigError(f"{key} is not a setting. {advice}`datamods train --cfg job` lists them.")


@contextlib.contextmanager
def explained(name: str, overrides: Sequence[str], config_dir: str | None) -> Iterator[None]:
    """Rewords Hydra's errors, and offers the nearest name for a mistyped one."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        if not error.options:
            raise ConfigError(str(error).split("\n\n")[0]) from None
        raise ConfigError(f"{group}={option} does not exist. {suggest(option, error.options)}") from None
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([^']+)'", str(error)):
            raise _unknown_key(unknown[1], name, overrides, config_dir) from None
        lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("See http")]
        for override in (override for override in overrides if "=" not in override and override[0] != "~"):
            lines = [f"'{override}' should have the form key=value."]
        raise ConfigError("\n".join(lines)) from None


def _switch_on(ops: Config, given: Collection[str]) -> None:
    """Refuses an op that names none, and switches on one that is off if the user has set any parameter but `p`."""
    for name, op in ((name, op) for name, op in ops.items() if op):
        key = f"data.augment.{name}"
        if isinstance(op, dict) and "_target_" not in op:
            known = [other for other, one in ops.items() if isinstance(one, dict) and "_target_" in one]
            raise ConfigError(f"{key} is not an op that suits this data, and has no _target_. {suggest(name, known)}")
        touched = {other for other in given if other.startswith(f"{key}.")}
        if touched and op.get("p") == 0 and f"{key}.p" not in touched:
            op["p"] = _CHANCE


def _given(overrides: Sequence[str]) -> dict[str, Any]:
    """Returns each key that the overrides set, in the order of their last mention, with dicts taken apart."""
    given: dict[str, Any] = {}
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        for key, value in flatten(override.value(), override.key_or_group) if not override.is_delete() else ():
            given.pop(key, None)
            given[key] = value
    return given


def settings_class(node: Config) -> type[Settings]:
    """Returns the class that a node names, or else the base of datamodules."""
    from datamods.pipeline.module import DataModule

    with contextlib.suppress(ImportError, ValueError, KeyError):  # `build` reports a bad target.
        if issubclass(kind := hydra.utils.get_class(node["_target_"]), Settings):
            return kind
    return DataModule


def resolved(cfg: DictConfig, overrides: Sequence[str]) -> Config:
    """Returns the config as plain containers, resolved and with absolute paths."""
    cfg = OmegaConf.masked_copy(cfg, [str(key) for key in cfg if key != "hydra"])
    config: Any = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
    text, given = json.dumps(OmegaConf.to_container(cfg), default=str), _given(overrides)
    # A key that the user added for `${...}` to refer to is dropped once that is resolved.
    config = {
        key: v for key, v in config.items() if key in KEYS or not re.search(rf"[{{:,]{re.escape(key)}[.,}}]", text)
    }
    refuse_unknown("", config, KEYS)
    if "model._target_" in given and config.get("model"):  # The shipped network's sizes are not for the user's own.
        kept = {key.split(".")[1] for key in given if key.startswith("model.")} | {"task"}
        config["model"] = {key: value for key, value in config["model"].items() if key in kept}
    if [key for key in given if key in LENGTHS and given[key] is not None][-1:] == ["trainer.steps"]:
        config["trainer"]["epochs"] = None
    for key, value in given.items():  # A null that was typed must differ from the default null.
        found = re.fullmatch(r"data\.((val|test)_(\w+_path))", key) if value is None else None
        if found and (mark := settings_class(config["data"]).marked("restated").get(found[3])):
            config["data"][found[1]] = mark.unset if config["data"].get(f"{found[2]}_path") else None
    _switch_on(config["data"].get("augment") or {}, given)
    return {**config, "data": anchored(config["data"])}


def compose(overrides: Sequence[str], config_dir: str | None = None, name: str = "config") -> Config:
    overrides = [as_typed(override) for override in overrides]
    with explained(name, overrides, config_dir):
        return resolved(_composed(name, overrides, config_dir), overrides)


def _escaped(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _escaped(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(_escaped, node))
    return node.replace("${", "\\${") if isinstance(node, str) else node


def unset(data: Config, keys: Any) -> Config:
    """Returns the settings with those of `keys` that they have set to null; of a group, each member."""
    return data | {
        key: dict.fromkeys(data[key]) if isinstance(data[key], dict) else None for key in keys if key in data
    }


def from_saved(saved: Config, overrides: Sequence[str]) -> list[str]:
    """Registers a run's settings as the config named `SAVED`, and returns the overrides to compose it with."""
    defaults = ["_self_", *({group: None} for group in GROUPS), *_NO_HYDRA_LOGS]
    node = {"defaults": defaults, **_escaped(saved), "hydra": {"output_subdir": None}}
    node["data"]["seed"] = "${seed}" if saved["data"].get("seed") == saved["seed"] else saved["data"].get("seed")
    ConfigStore.instance().store(SAVED, node)
    # If the run's first command is repeated, the keys that it added with + exist already.
    return [re.sub(r"^\+(?!\+)", "" if key_of(o) in GROUPS else "++", o) for o in overrides]


def build(node: Any, key: str, **extra: Any) -> Any:
    """Makes the object that a node's `_target_` names; `key` is the node's place, for messages."""
    if not isinstance(node, dict) or "_target_" not in node:
        raise ConfigError(f"{key} needs a _target_. Choose a config with {key.partition('.')[0]}=NAME.")
    try:
        return hydra.utils.instantiate(_escaped(node), _convert_="all", _partial_=True)(**extra)
    except InstantiationException as error:
        below = re.search(r"full_key: (\S+)", str(error))
        place, cause = f"{key}.{below[1]}".removesuffix("._target_") if below else key, error.__cause__
        if isinstance(cause, SettingError):
            raise ConfigError(f"{place}.{cause}") from None
        if isinstance(cause, DatamodsError):
            raise cause from None
        while cause is not None and cause.__cause__ is not None:
            cause = cause.__cause__
        raise ConfigError(
            f"{place}: {str(error).splitlines()[0].split(', set env')[0]} ({cause!r}). Check its _target_. "
            "Code of your own must lie in the working folder or on PYTHONPATH."
        ) from None
    except SettingError as error:
        raise ConfigError(f"{key}.{error}") from None
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next is None:  # The call itself failed, not the callee.
            raise ConfigError(f"{key}: {error}. Check its settings.") from None
        raise


def allow_local_imports() -> None:
    """Lets a `_target_` name a module in the working folder, as it can under `python train.py`."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def load(name: str, *overrides: str, config_dir: str | None = None) -> "DataModule":
    """Returns a datamodule, opened and checked, as `python train.py data=NAME OVERRIDES...` would build it."""
    module: DataModule = build(compose([f"data={name}", *overrides], config_dir)["data"], "data")
    return module.prepare()
