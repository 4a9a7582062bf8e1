# python train.py data=clips model.width=32
_target_: datamods.models.conv3d
width: 16  # channels of the first layer
backbone: null  # a pretrained one, as in hf://timm/resnet18.a1_in1k, or its folder; it needs the hub extra
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.Classification
  label_smoothing: 0.0  # share of each label that is spread over all classes
