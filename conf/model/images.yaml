# python train.py data=images model.width=32
_target_: datamods.models.convnet
width: 16  # channels of the first layer
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.Classification
