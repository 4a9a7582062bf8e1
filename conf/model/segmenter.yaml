# python train.py data=objects_room model.width=64
_target_: datamods.models.segmenter
width: 48  # channels
slots: 12  # most entities that it can tell apart
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.Segmentation
