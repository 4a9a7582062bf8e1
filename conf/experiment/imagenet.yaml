# @package _global_
# python train.py experiment=imagenet data.path=imagenet/train data.val_path=imagenet/val
# The data and the 90 epochs of torchvision's first ResNet recipe.
# The network is a placeholder: give your own as model._target_. docs/recipes.md lists every departure.
defaults:
  - override /data: images

data:  # the random resized crop, the flip and the evaluation at 256 are the defaults of data=images
  batch_size: 256
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
optimizer:
  _target_: keras.optimizers.SGD
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 0.001  # decoupled, so the source's 0.0001 over 1 less the momentum
schedule: {unit: epochs, warmup: 0, drops: [30, 60]}
trainer: {epochs: 90, eval_every: 5000, checkpoint_every: 5000}
