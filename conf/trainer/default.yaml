# python train.py trainer.steps=5000 trainer.patience=3
# Generated from the defaults of datamods.training.options.Options.
_target_: datamods.training.options.Options
steps: 1000                 # optimizer updates
epochs: null                # passes over the training split; it replaces steps, unless that is given after it
accumulate: 1               # batches to each update
clip_norm: null             # largest global norm of the gradient
ema: null                   # decay of a moving average of the weights, such as 0.999; the average is what is validated
                            # and saved
freeze: null                # layers that do not learn, by name or by a pattern, as in [backbone] or ['conv1_*','*_bn']
rate_scales: null           # factors of the learning rate by such names, as in {backbone:0.1}; a later name overrides
                            # an earlier
eval_every: 500             # steps between validations, which also draw pictures
log_every: 20               # steps between points in TensorBoard
checkpoint_every: 500       # steps between checkpoints
keep_checkpoints: 2         # how many of the newest to keep, beside the best
monitor: null               # the validation metric that picks the best checkpoint; null is the task's own. Only loss is
                            # minimised
patience: null              # stop after this many validations without a new best, and keep the best weights
nan_patience: 10            # stop after this many non-finite losses in a row
pictures: 4                 # examples to draw in TensorBoard
xla: false                  # compile the model's forward and backward pass with XLA
deterministic: false        # make GPU kernels repeat bit for bit, at some cost in speed
profile: null               # [first, past the last] steps to trace; TensorBoard shows them once it has our profile
                            # extra
