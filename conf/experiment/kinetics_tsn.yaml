# @package _global_
# python train.py experiment=kinetics_tsn data.path=kinetics/train data.val_path=kinetics/val data.store=jpeg
# The data and the schedule of mmaction2's TSN with 3 segments, scored on 25 segments and ten crops.
# The network is a placeholder: give your own as model._target_. docs/recipes.md lists every departure.
defaults:
  - override /data: clips

data:
  sampling: segments
  frames: 3
  size: [224, 224]
  short_side: 256
  eval_frames: 25
  eval_clips: 1
  eval_crops: 10
  batch_size: 32
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  augment:
    multi_scale_crop: {p: 1.0}
    brightness: {p: 0.0}
    contrast: {p: 0.0}
    hue: {p: 0.0}
optimizer:
  _target_: keras.optimizers.SGD
  learning_rate: 0.01
  momentum: 0.9
  weight_decay: 0.001  # decoupled, so the source's 0.0001 over 1 less the momentum
schedule: {unit: epochs, warmup: 0, drops: [40, 80]}
trainer: {epochs: 100, accumulate: 8, clip_norm: 20, eval_every: 10000, checkpoint_every: 1000}
