# @package _global_
# python train.py experiment=coco_hrnet data.path=coco data.boxes_path=detections.json
# The data and the schedule of HRNet, at 256x192: Simple Baselines' with wider draws and half bodies.
# The network is a placeholder: give your own as model._target_. docs/recipes.md lists every departure.
defaults:
  - coco_simple_baseline

data:
  batch_size: 128
  augment:
    half_body: {p: 0.3}
    widen: {fraction: 0.35}
    rotate: {degrees: 90}
schedule: {drops: [170, 200]}
trainer: {epochs: 210}
