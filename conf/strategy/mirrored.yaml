# python train.py strategy=mirrored strategy.cpu_devices=2
# One replica on each of this machine's GPUs.
_target_: datamods.training.devices.Strategy
kind: mirrored
cpu_devices: null  # ignore any GPU and split the CPU into this many devices, to try several replicas anywhere
