# @package _global_
# python train.py data=sr model=srgan data.path=photos
# Fast-SRGAN's networks, losses and rates. docs/sr.md lists every departure.
model:
  _target_: datamods.models.srgan.generator
  width: 32  # channels
  blocks: 6  # inverted residual blocks
  task:
    _target_: datamods.tasks.Adversarial
    adversarial: 0.001     # weight of fooling the discriminator, beside 1 for the pixels and for the features
    discriminator_rate: 5  # its learning rate, over the generator's
    discriminator:
      _target_: datamods.models.srgan.discriminator
      _partial_: true
      width: 32            # channels of the first four layers
    features:              # null compares only pixels
      _target_: datamods.models.srgan.features
      _partial_: true
      network: vgg19       # Keras downloads it once; or a .h5 file of its weights, or a KerasHub preset
      layer: null          # whose output is compared; null is VGG19's last convolution, or a preset's last layer
      divisor: 12.75       # of that output; it suits VGG19
optimizer:
  learning_rate: 0.0001
schedule: {warmup: 0, drops: [100000, 200000, 300000]}
