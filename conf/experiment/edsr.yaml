# @package _global_
# python train.py experiment=edsr data.path=DIV2K_train_HR data.val_path=DIV2K_valid_HR data.extra.set5=Set5/HR
# The data and the schedule of EDSR at x4: patches of 48, turned and mirrored all eight ways.
# The network is a placeholder: give your own as model._target_. docs/recipes.md lists every departure.
defaults:
  - override /data: sr

data:
  scale: 4
  crop: 192
  batch_size: 16
  low_range: [0, 255]
  high_range: [0, 255]
optimizer:
  _target_: keras.optimizers.Adam
  learning_rate: 0.0001
  epsilon: 1.0e-8
schedule: {warmup: 0, drops: [200000], drop: 0.5}
trainer: {steps: 300000, eval_every: 5000, checkpoint_every: 5000}
