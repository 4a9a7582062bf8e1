# python train.py data=objects_room model=slot_attention optimizer.learning_rate=0.0004
_target_: datamods.models.slot_attention
width: 32      # channels, and the size of a slot
slots: 7       # the papers use 7 for Objects Room, 4 for Tetrominoes, 6 for Multi-dSprites and 7 for CLEVR6
iterations: 3  # rounds of attention
task:  # the contract: inputs, outputs, loss and metrics
  _target_: datamods.tasks.Decomposition
