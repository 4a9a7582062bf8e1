# python train.py data=few_shot model.width=64
_target_: datamods.models.conv4
width: 32     # channels of the first layer
features: 64  # size of the embedding
backbone: null  # a pretrained one, as in hf://timm/resnet18.a1_in1k, or its folder; it needs the hub extra
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.few_shot
  label_smoothing: 0.0  # share of each label that is spread over all classes
