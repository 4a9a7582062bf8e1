"""Skeletons: which joints there are, which swap in a mirror, and how exact each must be."""

import json
import os
import re
from collections.abc import Sequence

import yaml

from datamods.augment.fields import mirror_order
from datamods.conf_dir import CONF
from datamods.errors import ConfigError, suggest
from datamods.formats.files import absolute
from datamods.formats.text import read_text
from datamods.settings import Positive, SettingError, Settings, Whole

_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right"}
_OPPOSITE = {"left": "right", "right": "left", "l": "r", "r": "l"}
# Names of joints on the midline, with their words joined: a part that a body has one of, and words for where on it.
_ALONG = "upper|lower|top|bottom|base|root|tip|end|start|mid|middle|center|centre|front|rear|of|the"
_MIDLINE = re.compile(
    rf"(?:{_ALONG})*(?:(?:nose|snout|muzzle|beak|bill|head|forehead|crown|skull|face|chin|jaw|mouth|lip|neck|nape|throat"
    r"|chest|breast|sternum|thorax|torso|trunk|body|abdomen|belly|navel|back|spine|withers|waist|pelvis|rump|tail|tti"
    rf"|centroid|center|centre|root|(?:mid|center|centre)(?:hip|shoulder)s?|(?:hip|shoulder)s?(?:mid|center|centre))(?:{_ALONG})*)+"
)
_LOWER = re.compile(r"\b[lr]?(hip|pelvis|knee|ankle|heel|foot|toe)")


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
        mirror_order(len(self.names), self.flip_pairs or ())
        if max(map(max, self.limbs), default=0) >= len(self.names):
            raise SettingError(f"limbs should count the {len(self.names)} joints from 0.")
        if self.sigmas is not None and len(self.sigmas) != len(self.names):
            raise SettingError(f"sigmas should have one value for each of the {len(self.names)} joints.")

    @property
    def mirror(self) -> tuple[int, ...] | None:
        """The order of the joints after a mirror."""
        return None if self.flip_pairs is None else mirror_order(len(self.names), self.flip_pairs)

    @property
    def lower_half(self) -> list[int]:
        """The joints that are named as lying at or below the hips."""
        return [at for at, name in enumerate(self.names) if _LOWER.search(" ".join(words(name)))]

    @property
    def sides(self) -> list[str]:
        """`left`, `right` or `` for each joint, as far as the names say."""
        sides = [next((word for word in words(name) if word in _SIDES), "") for name in self.names]
        for pair in _pairs(self.names)[0]:
            left, right = sorted(pair, key=lambda joint: words(self.names[joint]))  # `left` sorts before `right`.
            sides[left], sides[right] = "left", "right"
        return sides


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


def _mirrored(name: str) -> set[str]:
    """Returns what the joint opposite this one could be called: one `left` or `l` made `right` or `r`, or the reverse.

    A lone letter counts at the start of a word, as in `lwrist`, and anywhere in a short one, as in `FL_paw`.
    """
    parts, found = words(name), set()
    for at, word in enumerate(parts):
        letters = "[lr]" if len(word) <= 3 else "^[lr]"
        for match in re.finditer("left|right" if re.search("left|right", word) else letters, word):
            other = word[: match.start()] + _OPPOSITE[match[0]] + word[match.end() :]
            found.add(" ".join((*parts[:at], other, *parts[at + 1 :])))
    return found


def _is_central(name: str) -> bool:
    """Numbered joints are central only along the body's axis: `tail2` is, but `jaw2` may lie on either side."""
    letters = "".join(word for word in words(name) if not word.isdecimal())
    on_axis = not any(map(str.isdecimal, words(name))) or bool(re.search("spine|tail|neck|back", letters))
    return on_axis and bool(_MIDLINE.fullmatch(letters))


def _pairs(names: Sequence[str]) -> tuple[list[tuple[int, int]], list[int]]:
    """Returns the joints that their names pair off, and those that are neither paired nor known to be central."""
    keys = [" ".join(words(name)) for name in names]
    places = {key: joint for joint, key in enumerate(keys) if keys.count(key) == 1}
    twins = [[places[other] for other in _mirrored(name) if other in places] for name in names]
    pairs = [(a, b[0]) for a, b in enumerate(twins) if len(b) == 1 and twins[b[0]] == [a] and a < b[0]]
    paired = {joint for pair in pairs for joint in pair}
    return pairs, [joint for joint, name in enumerate(names) if joint not in paired and not _is_central(name)]


def skeleton_from_names(names: Sequence[str], limbs: Sequence[tuple[int, int]]) -> Skeleton:
    """Returns the shipped skeleton with these joints, or one with pairs if every name is central or has its twin."""
    keys = [words(name) for name in names]
    for known in map(load_skeleton, shipped()):
        if keys == [words(name) for name in known.names]:
            return known
    pairs, unknown = _pairs(names)
    return Skeleton(
        names=list(names),
        flip_pairs=None if unknown else pairs,
        limbs=[limb for limb in limbs if 0 <= min(limb) <= max(limb) < len(names)],
    )


def form_for(skeleton: Skeleton) -> str:
    """Returns a skeleton file with what is known, for a person to complete. It does not load until they have."""
    pairs, unknown = _pairs(skeleton.names)
    open_joints = ", ".join(f"{joint} {json.dumps(skeleton.names[joint])}" for joint in unknown)
    return (
        f"names: {json.dumps(skeleton.names, ensure_ascii=False)}\n"
        f"# In place of FILL_IN, add each pair among these, and leave out those on the midline: {open_joints}\n"
        f"flip_pairs: [{', '.join([*(json.dumps(pair) for pair in pairs), 'FILL_IN'])}]\n"
        f"limbs: {json.dumps(skeleton.limbs)}"
    )
