# python train.py data=embeddings
_target_: datamods.models.linear
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.few_shot
  label_smoothing: 0.0  # share of each label that is spread over all classes
