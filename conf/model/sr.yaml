# python train.py data=sr model.blocks=8
_target_: datamods.models.upscaler
width: 32  # channels
blocks: 3  # residual blocks
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.Upscaling
