# @package _global_
# python train.py data=embeddings model=linear_probe
data:
  episode: null
model:
  _target_: datamods.models.linear
  task:
    _target_: datamods.tasks.Classification
    label_smoothing: 0.0  # share of each label that is spread over all classes
