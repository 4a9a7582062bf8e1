"""Networks that give a value for each pixel."""

from typing import Any

import keras
from keras import layers

from datamods.errors import ConfigError
from datamods.models.backbones import pretrained
from datamods.models.blocks import conv, enlarged, places, rescale, resized
from datamods.tasks import Spec


def _hourglass(x: Any, width: int, depth: int) -> Any:
    """Adds to `x`, which has `width` channels, what ever coarser views of it find."""
    if not depth:
        return conv(x, width)
    return conv(layers.Add()([x, resized(_hourglass(conv(x, width, stride=2), width, depth - 1), x.shape[1:3])]), width)


def segmenter(spec: Spec, width: int = 48, slots: int = 12) -> keras.Model:
    """Gives logits for `slots` slots, or for as many classes as the task asks."""
    image = keras.Input(spec.input_shape)
    pixels = layers.Concatenate()([rescale(image, spec.input_range), places(image)])
    context = conv(
        _hourglass(conv(conv(pixels, width // 2, stride=2), width, stride=2), width, 2), width // 2, 1, name="embedding"
    )
    x = layers.Add()([conv(pixels, width // 2, 1), resized(context, image.shape[1:3])])
    return keras.Model(
        image, layers.Conv2D(spec.output_shape[-1] or slots, 1)(conv(x, width // 2, 1)), name="segmenter"
    )


def upscaler(spec: Spec, width: int = 32, blocks: int = 3) -> keras.Model:
    """Residual blocks at the low resolution predict what a bilinear enlargement misses."""
    low = keras.Input(spec.input_shape)
    names = [None] * blocks + ["embedding"]
    x = layers.Conv2D(width, 3, padding="same", name=names[0])(rescale(low, spec.input_range))
    for name in names[1:]:
        x = layers.Add(name=name)(
            [x, layers.Conv2D(width, 3, padding="same", kernel_initializer="zeros")(conv(x, width))]
        )
    # 16 bits cannot tell all 256 levels apart, so the picture itself stays in float32.
    detail = layers.Conv2DTranspose(3, spec.scale, spec.scale, kernel_initializer="zeros", dtype="float32")(x)
    plain = rescale(low, spec.input_bounds or spec.input_range, spec.output_range, dtype="float32")
    plain = enlarged(plain, spec.scale, "float32")
    return keras.Model(low, layers.Add(dtype="float32")([plain, detail]), name="upscaler")


def _raised(backbone: str, image: Any, spec: Spec, width: int) -> Any:
    """Brings a backbone's features up to a quarter of the picture, as SimpleBaseline does."""
    network, pictures = pretrained(backbone, image, spec)
    x, size = network(pictures), tuple(-(-side // 4) for side in image.shape[1:3])
    if len(x.shape) != 4:
        raise ConfigError(f"model.backbone={backbone} gives {x.shape[1:]}, and pose needs a map. Choose a ResNet.")
    x = layers.Conv2D(4 * width, 1, name="embedding")(x)
    while x.shape[1] < size[0]:
        x = layers.ReLU()(layers.GroupNormalization(1)(layers.Conv2DTranspose(4 * width, 4, 2, "same")(x)))
    return conv(resized(x, size), width, 1)


def pose_machine(spec: Spec, width: int = 32, stages: int = 2, backbone: str | None = None) -> keras.Model:
    """Each stage refines the previous one's maps, and the loss sees them all."""
    image = keras.Input(spec.input_shape)
    if backbone:
        features = _raised(backbone, image, spec, width)
    else:
        features = conv(conv(rescale(image, spec.input_range), width // 2, 5, 2), width, stride=2, name="embedding")
    x, outputs = features, []
    for stage in range(stages):
        x = _hourglass(x, width, 3)
        maps = layers.Conv2D(spec.output_shape[-1], 1, kernel_initializer="zeros")(x)
        outputs.append(resized(maps, spec.output_shape[:2]))  # type: ignore[arg-type]
        if stage + 1 < stages:
            x = conv(layers.Concatenate()([features, x, maps]), width, 1)
    return keras.Model(image, outputs, name="pose_machine")
