"""COCO's keypoint format, as COCO, CVAT, Roboflow and others write it."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np

from datamods.draws import name_hash
from datamods.errors import DataError
from datamods.modules.pose.skeletons import Skeleton, skeleton_from_names, words
from datamods.modules.pose.subjects import (
    NO_BOX,
    Annotations,
    Entries,
    Person,
    area_of,
    box_or_joints,
    head_length,
    joints_of,
    marks_of,
    numbers_of,
)


@dataclasses.dataclass(frozen=True)
class Choice:
    """What picks one of a file's skeletons: a category's name or id, or else the names of the user's joints."""

    category: str | None = None
    joints: tuple[str, ...] = ()


def coco_number(value: Any) -> int:
    """Returns an id as a number that float64 holds exactly: itself if it is one, and else a hash below -1."""
    return int(value) if re.fullmatch(r"0|[1-9]\d{0,14}", str(value)) else -2 - name_hash(str(value)) % 2**52


def triples_of(values: Any, joints: int, flags: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the places [J, 2] and the flags of (x, y, flag) triples. A flag of -1 or NaN becomes -1."""
    if (found := np.size(values)) != 3 * joints:
        raise DataError(
            f"it has {found / 3:g} joints, but the skeleton has {joints}. Correct it, or check data.skeleton."
        )
    triples = np.array(values, np.float64).reshape(joints, 3)
    stated = np.where(np.isnan(triples[:, 2]), -1, triples[:, 2])
    if not set(stated.tolist()).issubset((*flags, -1)):
        raise DataError(f"visibility flags should be among {flags}. Correct them.")
    return triples[:, :2], stated


def _joints(entry: dict[str, Any], joints: int) -> tuple[np.ndarray, np.ndarray]:
    places, flags = triples_of(entry["keypoints"], joints, (0, 1, 2))
    return joints_of(places, flags > 0, "keypoints")


def _box(entry: dict[str, Any]) -> np.ndarray:
    stated = np.array(entry.get("bbox") or (), np.float64)
    if np.isnan(stated).all() or (stated == -1).all():
        return NO_BOX
    x, y, width, height = numbers_of(stated, "bbox", 4)
    return np.array([x, y, x + width, y + height])


def _chosen_kinds(raw: dict[str, Any], choice: Choice) -> tuple[list[dict[str, Any]], set[str]]:
    """Returns the categories to read, which all have the same joints, and the ids of those to leave out."""
    kinds = [kind for kind in raw.get("categories", ()) if kind.get("keypoints")]
    used = {str(entry.get("category_id")) for entry in raw["annotations"] if entry.get("keypoints")}
    kinds = chosen = [kind for kind in kinds if str(kind["id"]) in used or len(kinds) == 1]

    def joints(names: Any) -> tuple[tuple[str, ...], ...]:
        return tuple(words(str(name)) for name in names)

    if choice.category is not None:
        chosen = [kind for kind in kinds if choice.category in (str(kind.get("name")), str(kind["id"]))]
    elif len({joints(kind["keypoints"]) for kind in kinds}) > 1:
        chosen = [kind for kind in kinds if joints(kind["keypoints"]) == joints(choice.joints)]
    if len({joints(kind["keypoints"]) for kind in chosen}) != 1 and (kinds or choice.category is not None):
        offered = ", ".join(f"{kind.get('name', kind['id'])} ({len(kind['keypoints'])} joints)" for kind in kinds)
        raise DataError(f"choose among its skeletons by setting data.category to one of: {offered or 'none'}.")
    return chosen, {str(kind["id"]) for kind in kinds if kind not in chosen}


def read_coco(raw: dict[str, Any], choice: Choice) -> tuple[Annotations, Entries]:
    images = {str(image["id"]): image for image in raw["images"]}
    if len(images) < len(raw["images"]):
        raise ValueError("images share an id")
    kinds, others = _chosen_kinds(raw, choice)
    ours = (e for e in raw["annotations"] if e.get("keypoints") and str(e.get("category_id")) not in others)
    sizes = {np.size(entry["keypoints"]) // 3 for entry, _ in zip(ours, range(64))}
    skeleton: Skeleton | None = None
    joints = max(sizes, default=0)
    if kinds and (named := len(kinds[0]["keypoints"])) not in sizes and len(sizes) == 1:
        if all(np.size(entry.get("keypoints", ())) in (0, 2 * named) for entry in raw["annotations"][:64]):
            raise DataError("its joints are pairs of x and y. Add a visibility flag to each, as COCO's have.")
        if len(choice.joints) != joints:
            raise DataError(
                f"it names {named} joints, but its annotations have {joints}. Set data.skeleton to the one they follow."
            )
    elif kinds:
        limbs = [(int(a) - 1, int(b) - 1) for a, b in kinds[-1].get("skeleton") or ()]
        skeleton = skeleton_from_names(list(map(str, kinds[-1]["keypoints"])), limbs)
        joints = len(skeleton.names)

    def person(entry: dict[str, Any]) -> Person | str:
        if str(entry.get("category_id")) in others:
            return "of another category"
        if int(entry.get("iscrowd") or 0):
            return "crowd"
        if not entry.get("keypoints"):
            return "unlabelled"
        points, labelled = _joints(entry, joints)
        if not labelled.any():
            return "unlabelled"
        if (image := images.get(str(entry["image_id"]))) is None:
            raise DataError(f"its image_id {entry['image_id']} is not among the file's images. Add the image.")
        sides = (image.get("height"), image.get("width"))
        return Person(
            image=image["file_name"],
            points=np.where(labelled[:, None], points + 0.5, 0.5),
            labelled=labelled,
            scored=labelled,
            box=_box(entry),
            area=float(entry["area"]) if entry.get("area") else None,
            ids=(coco_number(entry["image_id"]), coco_number(entry.get("category_id", 1))),
            photo_size=[int(side) for side in sides] if all(sides) else None,
            head=head_length(entry["head_box"]) if "head_box" in entry else 0.0,
            marks=marks_of(entry, image),
        )

    entries = (
        (f"annotation {e.get('id', at)}", functools.partial(person, e)) for at, e in enumerate(raw["annotations"])
    )
    empty = len(images.keys() - {str(entry.get("image_id")) for entry in raw["annotations"]})
    return Annotations("COCO keypoints", skeleton, coco=True, empty_photos=empty), entries


def scorable(raw: dict[str, Any], categories: set[int], joints: int) -> dict[str, Any]:
    """Returns annotations of some categories as pycocotools needs them: numbered ids, boxes, areas, and no NaN."""
    images, people = {coco_number(image["id"]): image for image in raw["images"]}, list[dict[str, Any]]()
    for entry in raw["annotations"]:
        ids = {key: coco_number(entry.get(key, 1)) for key in ("image_id", "category_id")}
        if ids["category_id"] not in categories:
            continue
        try:
            points, labelled = _joints({"keypoints": entry.get("keypoints") or [0] * 3 * joints}, joints)
            box = box_or_joints(_box(entry), points[labelled]) if labelled.any() else _box(entry)
        except (DataError, TypeError, ValueError):  # It was skipped as a bad example.
            continue
        photo = images.get(ids["image_id"], {})
        sides = box[2:] - box[:2] if box.any() else np.array([photo.get(side) or 1 for side in ("width", "height")])
        people.append(
            ids
            | {
                "id": len(people) + 1,  # pycocotools takes id 0 for "no match".
                "keypoints": np.column_stack([points, 2 * labelled]).ravel().tolist(),
                "num_keypoints": int(labelled.sum()),
                "bbox": [*box[:2], *(box[2:] - box[:2])],
                "area": entry.get("area") or area_of(sides),
                "iscrowd": entry.get("iscrowd") or 0,
            }
        )
    listed = {"images": images, "categories": categories}
    return {key: [{"id": number} for number in ids] for key, ids in listed.items()} | {
        "info": {},
        "annotations": people,
    }


def with_own_ids(raw: dict[str, Any], results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns results with their ids as the annotation file writes them."""
    own = {
        key: {coco_number(entry[key]): entry[key] for entry in raw["annotations"] if key in entry}
        for key in ("image_id", "category_id")
    }
    own["image_id"] = {coco_number(image["id"]): image["id"] for image in raw["images"]} | own["image_id"]
    return [result | {key: ids.get(result[key], result[key]) for key, ids in own.items()} for result in results]
