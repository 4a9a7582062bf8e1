"""Fast, reproducible `tf.data` pipelines. Names are imported on first use, since TensorFlow takes seconds to load."""

import importlib
from typing import TYPE_CHECKING, Any

from datamods.errors import CacheError, ConfigError, DataError, DatamodsError, TrainingError

if TYPE_CHECKING:
    from datamods.augment.standalone import augment_image as augment_image
    from datamods.commands.config import load as load
    from datamods.commands.search_path import register_configs as register_configs
    from datamods.commands.trained import load_run as load_run
    from datamods.formats.images import open_image as open_image
    from datamods.formats.images import read_image as read_image
    from datamods.modules.clips.module import Clips as Clips
    from datamods.modules.few_shot.embeddings import Embeddings as Embeddings
    from datamods.modules.few_shot.episodes import Episode as Episode
    from datamods.modules.few_shot.images import FewShot as FewShot
    from datamods.modules.images.module import Images as Images
    from datamods.modules.pose.module import Pose as Pose
    from datamods.modules.pose.skeletons import Skeleton as Skeleton
    from datamods.modules.scenes.module import Cater as Cater
    from datamods.modules.scenes.module import Clevr as Clevr
    from datamods.modules.scenes.module import MultiDSprites as MultiDSprites
    from datamods.modules.scenes.module import ObjectsRoom as ObjectsRoom
    from datamods.modules.scenes.module import Tetrominoes as Tetrominoes
    from datamods.modules.scenes.records import write_scenes as write_scenes
    from datamods.modules.sr.module import SuperResolution as SuperResolution
    from datamods.pipeline.cache.folder import Cache as Cache
    from datamods.pipeline.indexable import FromIndexable as FromIndexable
    from datamods.pipeline.indexable import ItemSource as ItemSource
    from datamods.pipeline.inputs import InputSource as InputSource
    from datamods.pipeline.module import DataModule as DataModule
    from datamods.pipeline.source import Source as Source
    from datamods.tf_data.records import decode_embedding_record as decode_embedding_record
    from datamods.tf_data.records import decode_image_record as decode_image_record
    from datamods.tf_data.records import read_scenes as read_scenes

_EXPORTS = {
    "augment.standalone": "augment_image",
    "commands.config": "load",
    "commands.search_path": "register_configs",
    "commands.trained": "load_run",
    "formats.images": "open_image read_image",
    "tf_data.records": "decode_embedding_record decode_image_record read_scenes",
    "modules.scenes.records": "write_scenes",
    "modules.pose.skeletons": "Skeleton",
    "modules.clips.module": "Clips",
    "modules.few_shot.embeddings": "Embeddings",
    "modules.few_shot.images": "FewShot",
    "modules.scenes.module": "Cater Clevr MultiDSprites ObjectsRoom Tetrominoes",
    "modules.images.module": "Images",
    "modules.pose.module": "Pose",
    "modules.sr.module": "SuperResolution",
    "pipeline.cache.folder": "Cache",
    "modules.few_shot.episodes": "Episode",
    "pipeline.indexable": "FromIndexable ItemSource",
    "pipeline.inputs": "InputSource",
    "pipeline.module": "DataModule",
    "pipeline.source": "Source",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = ["CacheError", "ConfigError", "DataError", "DatamodsError", "TrainingError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'datamods' has no attribute '{name}'")
    return getattr(importlib.import_module(f"datamods.{_HOMES[name]}"), name)
