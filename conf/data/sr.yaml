# python train.py data=sr data.path=DIV2K_train_HR data.val_path=Set5/HR
# Generated from the defaults of datamods.SuperResolution.
defaults: [/ops/pictures@augment, _self_]  # every op, with its parameters
_target_: datamods.SuperResolution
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
batch_size: 16              # global: divided among replicas, so adding devices does not change it
seed: ${oc.select:seed,0}   # decides the order and the augmentation, never the splits
scale: 4                    # 2, 3, 4 or 8; 1 for pairs of equal size, such as RealSR's
crop: 96                    # side of high in training, a multiple of scale; smaller images are enlarged
low_path: null              # ready-made inputs for path, paired by name; null makes them by bicubic reduction
val_low_path: null          # the same for val_path; with low_path set, only bicubic asks for reduction
test_low_path: null         # the same for test_path
extra_low_path: {}          # the same for each set of extra, by its name
own_names: false            # true: folders that share file names hold unrelated images, not inputs and targets
antialias: true             # false gives Fast-SRGAN's aliased reduction, whose scores are not comparable with published
                            # ones
degrade_eval: false         # true spoils evaluation inputs with the pixel ops too, by draws that depend on the image
                            # alone
tile_above: 4200000         # the trainer scores an image of more pixels in tiles, which bounds its memory; null never
                            # does
tile_margin: 32             # input pixels around each tile; scores equal the whole image's if the model sees 12 fewer
                            # than this far
low_range: [0.0, 1.0]       # of low
mean: null                  # subtracted from each channel of low, in the units of low_range
std: null                   # then divides each channel
high_range: [-1.0, 1.0]     # of high
border: reflect             # what geometric ops show past the edge of an image; constant is grey
cache:                      # decoded examples on disk; batches are the same with it and without it
  dir: null                 # null: $DATAMODS_CACHE, else the platform's user cache folder
  enabled: true             # false decodes from the files at every step; compressed records need the cache
  budget: null              # most that all caches in dir may take together, such as 200GB; null: half of the free disk
augment:                    # training only; null turns all off. blur, noise, jpeg and erase spoil low and leave high
                            # alone
  rot90: {p: 0.75}
  flip: {p: 0.5}
  flip_vertical: {p: 0.5}
