# python train.py data=images model.width=64
_target_: datamods.models.conv4
width: 32     # channels of the first layer
features: 64  # size of the embedding
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.Classification
