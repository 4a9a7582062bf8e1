# python train.py strategy=cpu
# The CPU, whatever GPUs there are.
_target_: datamods.training.devices.Strategy
kind: cpu
cpu_devices: null  # ignore any GPU and split the CPU into this many devices, to try several replicas anywhere
