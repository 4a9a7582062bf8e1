# python train.py strategy=multi_worker
# One process on each machine, found through TF_CONFIG or Slurm. Start them all with the same command.
_target_: datamods.training.devices.Strategy
kind: multi_worker
cpu_devices: null  # ignore any GPU and split the CPU into this many devices, to try several replicas anywhere
