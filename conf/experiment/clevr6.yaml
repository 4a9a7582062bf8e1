# @package _global_
# python train.py experiment=clevr6 data.path=clevr_with_masks_train.tfrecords
# CLEVR6 as the Slot Attention paper prepares it, for our small version of that model. It needs a GPU to converge.
defaults:
  - override /data: clevr
  - override /model: slot_attention

data:
  records:
    train: [0, 70000]
    test: [70000, 70320]
  max_objects: 6
  window: [29, 64, 221, 256]
  size: [128, 128]
  value_range: [-1, 1]
  batch_size: 64
model:
  width: 64
optimizer:
  learning_rate: 0.0004
