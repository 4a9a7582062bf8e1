"""Pretrained networks from KerasHub, under our heads."""

import os
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from datamods.errors import ConfigError
from datamods.formats.files import is_url
from datamods.models.blocks import rescale
from datamods.tasks import Spec


@keras.saving.register_keras_serializable("datamods")
class FrameByFrame(layers.Wrapper):
    """Runs a layer on all frames of [B, T, H, W, C] at once, where Keras' own `TimeDistributed` takes them in turn."""

    def compute_output_shape(self, shape: Any) -> tuple[int | None, ...]:
        return *shape[:2], *self.layer(keras.KerasTensor((None, *shape[2:]))).shape[1:]

    def call(self, clips: Any, training: bool = False) -> Any:
        count, frames, *picture = ops.shape(clips)
        features = self.layer(ops.reshape(clips, (-1, *picture)), training=training)
        return ops.reshape(features, (count, frames, *ops.shape(features)[1:]))


def _loaded(preset: str, shape: tuple[int | None, ...], key: str) -> tuple[keras.Model, Any]:
    try:
        import keras_hub
    except ImportError as error:
        raise ConfigError(f'{key} needs KerasHub ({error}). Install it with: pip install ".[hub]"') from None
    preset = preset if is_url(preset) else os.path.expanduser(preset)
    try:
        backbone = keras_hub.models.Backbone.from_preset(preset, image_shape=shape, name="backbone")
        return backbone, keras_hub.layers.ImageConverter.from_preset(preset)
    except Exception as error:  # KerasHub and each hub's client raise many types.
        cause = " ".join(str(error).split())[:300]
        raise ConfigError(
            f"{key}={preset} cannot be loaded for pictures of {shape} ({cause}). Give a KerasHub preset of an image "
            "backbone, as in hf://timm/resnet18.a1_in1k, or its folder."
        ) from None


def pretrained(preset: str, pictures: Any, spec: Spec, key: str = "model.backbone") -> tuple[keras.Model, Any]:
    """Returns a backbone, and `pictures` in its own normalisation, whatever the datamodule's was."""
    if spec.input_bounds is None:
        raise ConfigError(f"{key} needs pictures with one mean to a channel. Set data.mean=null.")
    backbone, converter = _loaded(preset, spec.input_shape[-3:], key)
    if isinstance(backbone.input, dict):
        backbone = keras.Model(backbone.inputs[0], backbone.output, name="backbone")
    if not converter and not spec.standardised:
        fix = "Set data.mean and data.std to its own, with data.value_range=[0,1] where that is not the default."
        raise ConfigError(
            f"{key}={preset} does not say how its pictures are normalised. "
            + (fix if key == "model.backbone" else "Choose a preset that does, such as one of timm's.")
        )
    black, white = (np.broadcast_to(bound, 3)[:: -1 if spec.bgr else 1] for bound in spec.input_bounds)
    pictures = pictures[..., ::-1] if spec.bgr else pictures
    if converter:
        scale, offset = (np.array(1 if converter.scale is None else converter.scale), np.array(converter.offset or 0))
        pictures = rescale(pictures, (black, white), (offset, offset + 255 * scale), dtype="float32")
    return backbone, pictures


def pooled_features(preset: str, inputs: Any, spec: Spec) -> Any:
    """Returns the layer `embedding`: a backbone's output, averaged over its places or tokens, and a clip's frames."""
    backbone, pictures = pretrained(preset, inputs, spec)
    features = FrameByFrame(backbone, name="frames")(pictures) if len(inputs.shape) == 5 else backbone(pictures)
    pools = {3: layers.GlobalAveragePooling1D, 4: layers.GlobalAveragePooling2D, 5: layers.GlobalAveragePooling3D}
    return pools.get(len(features.shape), layers.Identity)(name="embedding")(features)
