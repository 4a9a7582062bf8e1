# python train.py data=objects_room
defaults:
  - _self_
  - data: objects_room
  - optional model: ${data}  # each data config has a model config of the same name
  - strategy: auto
  - trainer: default
  - experiment: null
  - override hydra/job_logging: none  # a run keeps its own train.log
  - override hydra/hydra_logging: none

seed: 0                   # decides the first weights, the order and the augmentation; never the splits
precision: auto           # float32, mixed_float16 or mixed_bfloat16; auto is mixed on a GPU and float32 on a CPU
resume: null              # the folder of a run or a sweep to carry on; give it on the command line

optimizer:
  _target_: keras.optimizers.AdamW
  learning_rate: 0.002    # the schedule's peak
  weight_decay: 0.0       # decoupled, as a share of each weight times the learning rate

schedule:                 # any Keras schedule, or null for a constant rate
  _target_: datamods.training.schedules.warmup_cosine
  peak: ${optimizer.learning_rate}
  warmup: 50              # steps over which the rate rises to its peak
  length: null            # the step by which a cosine has lowered it; null never lowers it. Not tied to trainer.steps
  final: 0.02             # share of the peak that is left then
  drops: []               # steps from which the rate is multiplied by drop
  drop: 0.1
  unit: steps             # of warmup, length and drops: steps or epochs

hydra:
  job:
    name: train
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/sweep-${now:%H-%M-%S-%f}
    subdir: ${hydra.job.num}
  callbacks:
    guard:
      _target_: datamods.commands.train.Guard
  help:
    template: |
      usage: datamods train [-m] [--config-dir FOLDER] [KEY=VALUE ...]     (or: python train.py ...)

        datamods train data=objects_room
        datamods train data=pose data.path=people/train.json data.augment.rotate.degrees=30
        datamods train -m data=sr data.augment.flip.p=0,0.5 seed=0,1
        datamods train resume=outputs/DATE/TIME trainer.steps=5000

      $APP_CONFIG_GROUPS
      To list every setting: datamods train data=NAME --cfg job
      For Hydra's own flags: datamods train --hydra-help
