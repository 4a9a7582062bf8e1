"""Skeletons: which joints there are, which swap in a mirror, and how exact each must be."""

import os
import re
from collections.abc import Sequence

import yaml

from datamods.conf_dir import CONF
from datamods.errors import ConfigError, suggest
from datamods.formats.files import absolute
from datamods.formats.text import read_text
from datamods.settings import Positive, SettingError, Settings, Whole

_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right"}


def words(name: str) -> tuple[str, ...]:
    """Splits `Left Shoulder`, `l_shoulder` and `LShoulder` alike."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", re.sub(r"^(left|right)(?=[a-z])", r"\1_", name))
    return tuple(_SIDES.get(word.lower(), word.lower()) for word in found) or (name,)


class Skeleton(Settings):
    """Joints are counted from 0."""

    names: list[str]
    flip_pairs: list[tuple[Whole, Whole]] | None = None
    """null means unknown, and then nothing is ever mirrored"""
    limbs: list[tuple[Whole, Whole]] = []
    sigmas: list[Positive] | None = None

    def model_post_init(self, _: object) -> None:
        paired = [joint for pair in self.flip_pairs or () for joint in pair]
        if max([*paired, *map(max, self.limbs)], default=0) >= len(self.names) or len(set(paired)) < len(paired):
            raise SettingError(
                f"flip_pairs and limbs should count the {len(self.names)} joints from 0, and pair each once."
            )
        if self.sigmas is not None and len(self.sigmas) != len(self.names):
            raise SettingError(f"sigmas should have one value for each of the {len(self.names)} joints.")

    @property
    def mirror(self) -> tuple[int, ...] | None:
        """The order of the joints after a mirror."""
        if self.flip_pairs is None:
            return None
        partners = dict(self.flip_pairs) | {right: left for left, right in self.flip_pairs}
        return tuple(partners.get(joint, joint) for joint in range(len(self.names)))

    @property
    def sides(self) -> list[str]:
        """`left`, `right` or `` for each joint."""
        return [next((word for word in words(name) if word in _SIDES), "") for name in self.names]


def shipped() -> list[str]:
    return sorted(file.stem for file in (CONF / "skeleton").glob("*.yaml"))


def load_skeleton(name: str) -> Skeleton:
    """Reads a shipped skeleton by name, or a YAML file like them."""
    path = str(CONF / "skeleton" / f"{name}.yaml") if name in shipped() else absolute(name)
    if not os.path.isfile(path):
        raise ConfigError(f"data.skeleton={name} is neither a shipped skeleton nor a file. {suggest(name, shipped())}")
    try:
        return Skeleton(**yaml.safe_load(read_text(path)))
    except (yaml.YAMLError, TypeError, SettingError) as error:
        raise ConfigError(f"{path}: not a skeleton ({error}). Copy one of the files in {CONF / 'skeleton'}.") from None


def skeleton_from_names(names: Sequence[str], limbs: Sequence[tuple[int, int]]) -> Skeleton:
    """Returns the shipped skeleton with these joints, or one whose pairs follow from left and right in the names."""
    keys = [words(name) for name in names]
    for known in map(load_skeleton, shipped()):
        if keys == [words(name) for name in known.names]:
            return known
    other = {"left": "right", "right": "left"}
    twins = [tuple(other.get(word, word) for word in key) for key in keys]
    certain = twins != keys and set(twins) == set(keys) and len(set(keys)) == len(keys)
    pairs = (
        [(joint, keys.index(twin)) for joint, twin in enumerate(twins) if joint < keys.index(twin)] if certain else None
    )
    return Skeleton(
        names=list(names), flip_pairs=pairs, limbs=[limb for limb in limbs if 0 <= min(limb) <= max(limb) < len(names)]
    )
