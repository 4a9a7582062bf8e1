# The default model for data=segmentation, because it has the same name.
_target_: datamods.models.segmenter
width: 32  # channels
task:
  _target_: folder_segmentation.task.PixelClasses
