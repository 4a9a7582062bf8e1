# python train.py strategy=one_device
# The first GPU, or the CPU.
_target_: datamods.training.devices.Strategy
kind: one_device
cpu_devices: null  # ignore any GPU and split the CPU into this many devices, to try several replicas anywhere
