# python train.py data=images data.path=flowers
# Generated from the defaults of datamods.Images.
defaults: [/ops/pictures@augment, _self_]  # every op, with its parameters
_target_: datamods.Images
path: null                  # a file, a folder, a glob, a zip or tar, or an address such as https:// or gs://; null uses
                            # demo data
val_path: null              # separate validation data
test_path: null             # separate test data, scored once when training ends
extra: {}                   # more evaluation sets, each under a name of yours, scored when training ends
val_fraction: 0.1           # share of path that is held out if nothing else gives validation data; the same for every
                            # seed
splits:                     # the folder names or column values of each split, where they are not the usual ones
  train: null               # one name or a list; once it is set, folders and values that no split names are left out
  val: null                 # [] says that no name means this split
  test: null
group: null                 # a regular expression on each example's name; examples with the same first group stay in
                            # one split
limit: null                 # use only this many examples of path
skip_bad: false             # list and leave out damaged examples, in place of stopping at the first
store: raw                  # jpeg keeps pictures and frames in about a tenth of the room; it is lossy, with or without
                            # the cache
store_quality: 90           # of data.store=jpeg
batch_size: 64              # global: divided among replicas, so adding devices does not change it
seed: ${oc.select:seed,0}   # decides the order and the augmentation, never the splits
classes: null               # class names in the order of their ids; null takes them from the training data
columns:                    # a list's columns, by header or by number from 0, where the file does not say
  path: null                # names each example's file, with or without its suffix
  label: null               # folder takes each label from the class folder in the path
  split: null               # holds train, val and test, or the values in data.splits
  group: null               # rows with one value here stay in one split
image_dir: null             # the folder that a list's paths start from; null looks beside the list and one level up
own_names: false            # true: folders that share file names hold unrelated images, not pictures and their masks
size: [224, 224]            # [height, width] of image
eval_resize: null           # evaluation resizes the short side to this, and takes the centre; null is 8/7 of size, so
                            # 256 for 224
interpolation: bilinear     # of that resize, which is Pillow's; training crops are bilinear
stored_side: null           # a longer short side is reduced to this for training; null is twice eval_resize
mean: null                  # subtracted from each channel, as in [0.485,0.456,0.406]
std: null                   # then divides each channel, as in [0.229,0.224,0.225]
border: reflect             # what geometric ops show past the edge; constant is grey
cache:                      # decoded examples on disk; batches are the same with it and without it
  dir: null                 # null: $DATAMODS_CACHE, else the platform's user cache folder
  enabled: true             # false decodes from the files at every step; compressed records need the cache
  budget: null              # most that all caches in dir may take together, such as 200GB; null: half of the free disk
augment:                    # training only; null turns all off. Geometry, colour, pixel ops, mixing; top to bottom
                            # within each
  resized_crop: {p: 1.0, area: [0.08, 1.0], ratio: [0.75, 1.3333333333333333], whole: true}
  flip: {p: 0.5}
  mixup:                    # Blends with another example; the label becomes a row of class weights.
    _target_: datamods.augment.Mixup
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    alpha: 0.2              # the partner's weight is drawn from Beta(alpha, alpha)
  cutmix:                   # Pastes in a rectangle of another example; the label is weighted by area.
    _target_: datamods.augment.Cutmix
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    alpha: 1.0              # the rectangle's share of the area, before the frame clips it, is drawn from Beta(alpha,
                            # alpha)
