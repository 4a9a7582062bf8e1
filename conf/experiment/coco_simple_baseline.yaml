# @package _global_
# python train.py experiment=coco_simple_baseline data.path=coco data.boxes_path=detections.json
# The data and the schedule of Simple Baselines for Human Pose Estimation, at 256x192.
# The network is a placeholder: give your own as model._target_. docs/recipes.md lists every departure.
defaults:
  - override /data: pose

data:
  size: [256, 192]
  background: false
  cover_joints: false
  batch_size: 32
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  augment:
    widen: {p: 1.0, fraction: 0.3, spread: clipped}
    rotate: {p: 0.6, degrees: 80, spread: clipped, sigmas: 2}
    crop: {p: 0.0}
    zoom: {p: 0.0}
    brightness: {p: 0.0}
    contrast: {p: 0.0}
    hue: {p: 0.0}
    saturation: {p: 0.0}
model:
  task: {flip_test: true}
optimizer:
  _target_: keras.optimizers.Adam
  learning_rate: 0.001
  epsilon: 1.0e-8
schedule: {unit: epochs, warmup: 0, drops: [90, 120]}
trainer: {epochs: 140, eval_every: 5000, checkpoint_every: 5000}
