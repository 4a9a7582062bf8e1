# python train.py strategy=auto
# As many of this machine's GPUs as divide the batch, or its CPU; several workers if TF_CONFIG describes a cluster.
_target_: datamods.training.devices.Strategy
kind: auto
cpu_devices: null  # ignore any GPU and split the CPU into this many devices, to try several replicas anywhere
