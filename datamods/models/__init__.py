"""Small real networks. They use only Keras' own layers, so `model.keras` loads wherever Keras does.

None has dropout or a replica's own batch statistics, so results do not depend on the number of replicas. Neither
holds for a pretrained `backbone`.
"""

from datamods.models.classifiers import conv3d, conv4, convnet, linear
from datamods.models.dense import pose_machine, segmenter, upscaler
from datamods.models.slots import slot_attention

__all__ = ["conv3d", "conv4", "convnet", "linear", "pose_machine", "segmenter", "slot_attention", "upscaler"]
