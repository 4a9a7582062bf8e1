# @package _global_
# python train.py experiment=omniglot data.path=images_background_small1
# 5-way 1-shot with whole alphabets held out, in a few minutes on a CPU.
defaults:
  - override /data: few_shot

data:
  size: [28, 28]
  antialias: true   # thin strokes vanish under the aliased resize
  val_fraction: 0.2
  batch_size: 8
  episode: {ways: 5, shots: 1, queries: 5}
  augment:
    rotate: {p: 1.0, degrees: 12}
    zoom: {p: 1.0, scale: [0.85, 1.15]}
    crop: {p: 1.0, fraction: 0.08}
trainer:
  steps: 3000
  eval_every: 1000
schedule:
  length: 3000
