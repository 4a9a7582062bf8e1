"""The augmentation, for one image that comes from anywhere."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from datamods.augment.augmenter import Augmenter, check_alternatives
from datamods.augment.fields import Canvas, Field, mirror_order
from datamods.augment.ops import Frame, Op
from datamods.draws import Draws, root_key
from datamods.errors import DataError


def augment_image(
    image: ArrayLike,
    ops: Mapping[str, Op],
    *,
    seed: int,
    points: ArrayLike | None = None,
    box: ArrayLike | None = None,
    flip_pairs: Sequence[tuple[int, int]] = (),
    fill: float | None = 0.5,
) -> dict[str, np.ndarray]:
    """Applies `ops` to an image, and moves its points and box with it. The same seed gives the same result.

    Args:
        image: [H, W, 3] or [H, W, 1]: uint8, or float in [0, 1].
        ops: By name, as in `data.augment`.
        seed: Decides the draws.
        points: [N, 2] as (x, y) in pixels.
        box: (x0, y0, x1, y1) in pixels.
        flip_pairs: Points that swap places in a mirror.
        fill: The grey level of padding, from 0 to 1; None reflects the image.

    Returns:
        `image`, float32 in [0, 1] at the same size; `keypoints` [N, 2] and `visible` [N], false for those that
        left the frame; and `box` as (centre x, centre y, width, height).
    """
    pixels = np.asarray(image)
    scale = 1 if pixels.dtype == np.uint8 else 255
    if pixels.ndim != 3 or pixels.shape[-1] not in (1, 3) or not (pixels.min() >= 0 and pixels.max() <= 255 / scale):
        raise DataError(
            f"The image should be [H, W, 3] or [H, W, 1], uint8 or in [0, 1]; it is {pixels.dtype} {pixels.shape}."
        )
    examples: dict[str, Any] = {"image": pixels[None] if scale == 1 else pixels[None].astype(np.float32) * scale}
    fields = {"image": Field("image", value_range=(0, 1))}
    if points is not None:
        examples["keypoints"] = np.asarray(points, float).reshape(1, -1, 2)
        fields["keypoints"] = Field("points", mirror=mirror_order(examples["keypoints"].shape[1], flip_pairs))
    if box is not None:
        examples["box"], fields["box"] = np.asarray(box, float).reshape(1, 4), Field("box")
    frame = Frame(size=(pixels.shape[0], pixels.shape[1]), channels=pixels.shape[2], value_range=(0, 1))
    check_alternatives(ops)
    augmenter = Augmenter(ops, Canvas(fields=fields, frame=frame, reflect=fill is None, fill=255 * (fill or 0)))
    batch = augmenter.plan(examples, Draws(root_key(seed, "standalone"))).render(0, 1)
    return {name: value[0] for name, value in batch.items()}
