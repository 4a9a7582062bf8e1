# @package _global_
# python train.py experiment=sr_set14 data.path=Set14/HR data.val_path=Set5/HR
# The default model at x4, in a few minutes on a CPU.
defaults:
  - override /data: sr

data:
  augment:
    hue: {p: 0.5, delta: 0.5}  # fourteen images hold few colours
trainer:
  steps: 12000
  eval_every: 3000
  checkpoint_every: 3000
schedule:
  length: 12000
