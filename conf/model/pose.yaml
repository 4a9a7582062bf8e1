# python train.py data=pose model.stages=3
_target_: datamods.models.pose_machine
width: 32  # channels
stages: 2  # each refines the maps of the one before
backbone: null  # a pretrained one, as in hf://timm/resnet18.a1_in1k, or its folder; it needs the hub extra
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.PoseEstimation
  flip_test: false  # true averages each evaluation with that of the mirror image
