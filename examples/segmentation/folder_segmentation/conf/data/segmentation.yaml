# datamods train data=segmentation data.path=streets data.classes=19
_target_: folder_segmentation.Segmentation
path: null                  # a folder that holds images/ and masks/
val_path: null              # separate validation data
val_fraction: 0.1           # share of path that is held out otherwise
size: [64, 64]              # height and width to resize to
classes: 2                  # masks hold the numbers below this
batch_size: 16
seed: ${oc.select:seed,0}
augment:
  flip: {_target_: datamods.augment.Flip, p: 0.5}
  rotate: {_target_: datamods.augment.Rotate, p: 1.0, degrees: 10}
