# @package _global_
# python train.py experiment=kinetics_slowfast data.path=kinetics/train data.val_path=kinetics/val data.store=jpeg
# The data and the schedule of SlowFast 8x8: 32 frames at stride 2, scored on 10 clips and three crops.
# The network is a placeholder: give your own as model._target_. docs/recipes.md lists every departure.
defaults:
  - override /data: clips

data:
  frames: 32
  stride: 2
  fps: 30
  size: [224, 224]
  short_side: 256
  eval_size: [256, 256]
  eval_clips: 10
  eval_crops: 3
  batch_size: 8
  mean: [0.45, 0.45, 0.45]
  std: [0.225, 0.225, 0.225]
  augment:
    side_jitter: {p: 1.0, short_side: [256, 320]}
    brightness: {p: 0.0}
    contrast: {p: 0.0}
    hue: {p: 0.0}
optimizer:
  _target_: keras.optimizers.SGD
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 0.001  # decoupled, so the source's 0.0001 over 1 less the momentum
schedule: {unit: epochs, warmup: 34, length: 196, final: 0}
trainer: {epochs: 196, accumulate: 8, eval_every: 40000, checkpoint_every: 4000}
