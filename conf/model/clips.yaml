# python train.py data=clips model.width=32
_target_: datamods.models.conv3d
width: 16  # channels of the first layer
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.Classification
