# @package _global_
# python train.py experiment=real_esrgan data.path=DF2K
# Real-ESRGAN's two passes of degradation at x4, with the schedule of its first stage, which has the L1 loss alone.
# The network is a placeholder: give your own as model._target_. docs/recipes.md lists every departure.
defaults:
  - override /data: sr

data:
  scale: 4
  crop: 256
  batch_size: 48
  high_range: [0, 1]
  degrade_eval: true
  augment:  # the pixel ops run from top to bottom
    rot90: {p: 0.0}
    flip_vertical: {p: 0.0}
    sharpen: {_target_: datamods.augment.Sharpen, p: 1.0}

    blur_1: {_target_: datamods.augment.KernelBlur, p: 1.0, sigma: [0.2, 3]}
    resize_1: {_target_: datamods.augment.Resize, p: 1.0, factor: [0.15, 1.5], odds: [0.2, 0.7, 0.1]}
    gaussian_1: {_target_: datamods.augment.Noise, p: 0.5, std: [0.003922, 0.117647], grey: 0.4}  # 1 to 30 of 255
    poisson_1: {_target_: datamods.augment.Poisson, p: 1.0, unless: gaussian_1, scale: [0.05, 3], grey: 0.4}
    jpeg_1: {_target_: datamods.augment.Jpeg, p: 1.0, quality: [30, 95]}

    blur_2: {_target_: datamods.augment.KernelBlur, p: 0.8, sigma: [0.2, 1.5]}
    resize_2: {_target_: datamods.augment.Resize, p: 1.0, of: input, factor: [0.3, 1.2], odds: [0.3, 0.4, 0.3]}
    gaussian_2: {_target_: datamods.augment.Noise, p: 0.5, std: [0.003922, 0.098039], grey: 0.4}  # 1 to 25 of 255
    poisson_2: {_target_: datamods.augment.Poisson, p: 1.0, unless: gaussian_2, scale: [0.05, 2.5], grey: 0.4}

    jpeg_early: {_target_: datamods.augment.Jpeg, p: 0.5, quality: [30, 95]}
    resize_last: {_target_: datamods.augment.Resize, p: 1.0, of: input}
    sinc: {_target_: datamods.augment.KernelBlur, p: 0.8, sinc: 1.0, cutoff: [0.333333, 1]}
    jpeg_late: {_target_: datamods.augment.Jpeg, p: 1.0, unless: jpeg_early, quality: [30, 95]}
optimizer:
  _target_: keras.optimizers.Adam
  learning_rate: 0.0002
  epsilon: 1.0e-8
  beta_2: 0.99
schedule: {warmup: 0}
trainer: {steps: 1000000, ema: 0.999, eval_every: 5000, checkpoint_every: 5000}
