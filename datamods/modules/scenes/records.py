"""Multi-object scene records: Objects Room, Multi-dSprites, Tetrominoes, CLEVR and CATER with masks."""

import dataclasses
import math
from collections.abc import Iterable, Mapping

import numpy as np

from datamods.errors import ConfigError, DataError, located, suggest
from datamods.formats import tfrecord
from datamods.formats.example import Features, serialize
from datamods.formats.files import PathLike

Scene = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """What the records of one variant of one data set hold."""

    dataset: str
    variant: str
    image: tuple[int, ...]  # [H, W, C], or [T, H, W, C] for video.
    entities: int  # Background included.
    background: int = 1  # How many of the first masks are background.
    floats: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    codes: tuple[str, ...] = ()  # Factors stored as one uint8 an entity.
    entities_last: bool = False
    compression: tfrecord.Compression = "GZIP"

    @property
    def mask(self) -> tuple[int, ...]:
        """[K, H, W, 1], or [T, K, H, W, 1] for video."""
        return (*self.image[:-3], self.entities, *self.image[-3:-1], 1)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"image": self.image, "mask": self.mask, **dict.fromkeys(self.codes, (self.entities,)), **self.floats}


def _room(variant: str, entities: int) -> Layout:
    return Layout(dataset="objects_room", variant=variant, image=(64, 64, 3), entities=entities, background=4)


def _sprites(variant: str, entities: int, channels: int) -> Layout:
    floats = dict.fromkeys(("x", "y", "shape", "orientation", "scale", "visibility"), (entities,))
    return Layout(
        dataset="multi_dsprites",
        variant=variant,
        image=(64, 64, channels),
        entities=entities,
        floats={**floats, "color": (entities, channels)},
        entities_last=True,
    )


LAYOUTS = (
    _room("train", 7),
    _room("six_objects", 10),
    _room("empty_room", 4),
    _room("identical_color", 10),
    _sprites("binarized", 4, 1),
    _sprites("colored_on_grayscale", 6, 3),
    _sprites("colored_on_colored", 5, 3),
    Layout(
        dataset="tetrominoes",
        variant="train",
        image=(35, 35, 3),
        entities=4,
        floats={**dict.fromkeys(("x", "y", "shape", "visibility"), (4,)), "color": (4, 3)},
    ),
    Layout(
        dataset="clevr",
        variant="train",
        image=(240, 320, 3),
        entities=11,
        floats={**dict.fromkeys(("x", "y", "z", "rotation", "visibility"), (11,)), "pixel_coords": (11, 3)},
        codes=("size", "material", "shape", "color"),
    ),
    Layout(
        dataset="cater",
        variant="train",
        image=(33, 64, 64, 3),
        entities=11,
        floats={"camera_matrix": (33, 4, 4), "object_positions": (33, 11, 3)},
        compression="ZLIB",
    ),
)


def layout_of(dataset: str, variant: str) -> Layout:
    variants = {layout.variant: layout for layout in LAYOUTS if layout.dataset == dataset}
    if not variants:
        raise ConfigError(f"'{dataset}' is not a scene data set. {suggest(dataset, {x.dataset for x in LAYOUTS})}")
    if variant not in variants:
        raise ConfigError(f"data.variant={variant} is not a variant of {dataset}. {suggest(variant, variants)}")
    return variants[variant]


def _mismatch(layout: Layout, features: Features, image_size: int, mask_size: int) -> DataError:
    fits = [
        other
        for other in LAYOUTS
        if (math.prod(other.image), math.prod(other.mask)) == (image_size, mask_size)
        and all(name in features for name in other.shapes)
    ]
    advice = " or ".join(
        " ".join(
            [f"data={other.dataset}"] * (other.dataset != layout.dataset)
            + [f"data.variant={other.variant}"] * (sum(one.dataset == other.dataset for one in LAYOUTS) > 1)
        )
        for other in fits
    )
    pixels = math.prod(layout.image[:-1])
    if image_size == math.prod(layout.image) and mask_size % pixels == 0:
        cause = f"'mask' holds {mask_size // pixels} entities, but data.variant={layout.variant} has {layout.entities}"
    else:
        cause = (
            f"'image' and 'mask' hold {image_size} and {mask_size} values, but {layout.dataset} "
            f"({layout.variant}) has shapes {layout.image} and {layout.mask}"
        )
    return DataError(f"{cause}. " + (f"Try {advice}." if fits else "No known variant fits; check the path."))


def decode_scene(features: Features, layout: Layout) -> Scene:
    """Returns uint8 `image` and `mask` and the factors, shaped as `layout.shapes`."""
    image, mask = features.octets("image"), features.octets("mask")
    if (image.size, mask.size) != (math.prod(layout.image), math.prod(layout.mask)):
        raise _mismatch(layout, features, image.size, mask.size)
    scene = {"image": image, "mask": mask.reshape(-1, layout.entities).T if layout.entities_last else mask}
    scene |= {name: features.octets(name) for name in layout.codes}
    scene |= {name: features.floats(name) for name in layout.floats}
    for name, shape in layout.shapes.items():
        if scene[name].size != math.prod(shape):
            raise DataError(f"'{name}' holds {scene[name].size} values, not {shape}. Check data.variant.")
        if name == "object_positions":
            scene[name] = scene[name].reshape(layout.entities, -1, 3).swapaxes(0, 1)
        scene[name] = scene[name].reshape(shape)
    return scene


def as_stored(scene: Mapping[str, np.ndarray], layout: Layout) -> Scene:
    """Checks a scene, and gives it the types that `decode_scene` does. `mask` may also be bool."""
    features: dict[str, np.ndarray] = {}
    for name, shape in layout.shapes.items():
        if name not in scene or np.shape(scene[name]) != shape:
            raise DataError(f"{layout.dataset} ({layout.variant}) needs '{name}' with shape {shape}.")
        value = np.asarray(scene[name])
        if name == "mask" and value.dtype == bool:
            value = value * np.uint8(255)
        features[name] = value.astype(np.float32 if name in layout.floats else np.uint8)
        if name not in layout.floats and not np.array_equal(features[name], value):
            raise DataError(f"'{name}' should hold whole numbers from 0 to 255. Convert it to uint8.")
    return features


def encode_scene(scene: Mapping[str, np.ndarray], layout: Layout) -> bytes:
    """The inverse of `decode_scene`."""
    features = as_stored(scene, layout)
    if layout.entities_last:
        features["mask"] = features["mask"].transpose(1, 2, 0, 3)
    if layout.dataset != "cater":
        return serialize(features)
    blobs = {name: features[name].tobytes() for name in ("image", "mask")}
    return serialize({**features, **blobs, "object_positions": features["object_positions"].swapaxes(0, 1)})


def write_scenes(
    path: PathLike, scenes: Iterable[Mapping[str, np.ndarray]], variant: str = "train", dataset: str = "objects_room"
) -> int:
    """Writes scenes, shaped as `read_scenes` gives them, in the published format. Returns their number."""
    layout = layout_of(dataset, variant)

    def encoded(number: int, scene: Mapping[str, np.ndarray]) -> bytes:
        with located(f"{path}, scene {number}"):
            return encode_scene(scene, layout)

    return tfrecord.write_records(path, (encoded(*item) for item in enumerate(scenes)), layout.compression)
