# python train.py data=few_shot data.path=omniglot/images_background data.episode.shots=1
# Generated from the defaults of datamods.FewShot.
defaults: [/ops/pictures@augment, _self_]  # every op, with its parameters
_target_: datamods.FewShot
path: null                  # a data set, or a list of them; null uses demo data
val_path: null              # separate validation data
test_path: null             # separate test data, scored once when training ends
extra: {}                   # more evaluation sets, each under a name of yours, scored when training ends
val_fraction: 0.1           # share held out if the data gives no validation split: of classes for episodes, of examples
                            # otherwise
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
batch_size: null            # episodes, or examples, in a global batch; null is 2 episodes or 64 examples
seed: ${oc.select:seed,0}   # decides the order and the augmentation, never the splits
weights: null               # how often a training episode comes from each data set of path; null is equally often
classes: null               # plain batches: class names in the order of their ids; null takes them from the training
                            # data
columns:                    # a list's columns, by header or by number from 0, where the file does not say
  path: null                # names each example's file, with or without its suffix
  label: null               # folder takes each label from the class folder in the path
  split: null               # holds train, val and test, or the values in data.splits
  group: null               # rows with one value here stay in one split
episode:                    # null gives plain labelled batches
  ways: 5                   # classes in an episode; null draws the number, by the data's hierarchy if it has one
  shots: 5                  # support examples of each class; null draws them, unevenly
  queries: 15               # query examples of each class; null takes up to max_queries
  count: 600                # evaluation episodes for each data set; they do not depend on the seed
  min_examples: 0           # leave out classes with fewer examples; otherwise a class that is too small is an error
  min_ways: 5               # fewest classes, when ways is null
  max_ways: 50              # most classes, when ways is null
  max_queries: 10           # most queries of a class, when queries is null
  max_support: 500          # largest support set, when shots is null
  max_contribution: 100     # most that one class adds to the support budget, when shots is null
  max_leaves: 392           # ImageNet: a node with more classes below it is never drawn
  ignore_hierarchy: 0.0     # chance of drawing classes from the whole split, when ways is null
  own_ids: false            # true if val_path and test_path number their classes afresh, so equal ids are not equal
                            # classes
image_dir: null             # the folder that a list's paths start from; null looks beside the list and one level up
own_names: false            # true: folders that share file names hold unrelated images, not pictures and their masks
size: [84, 84]              # [height, width]; the whole image is resized to it
antialias: false            # false is Meta-Dataset's corner-aligned bilinear resize, on which published scores depend
value_range: [-1.0, 1.0]    # of image
mean: null                  # subtracted from each channel of image, in the units of value_range
std: null                   # then divides each channel
border: reflect             # what geometric ops show past the edge; constant is grey
cache:                      # decoded examples on disk; batches are the same with it and without it
  dir: null                 # null: $DATAMODS_CACHE, else the platform's user cache folder
  enabled: true             # false decodes from the files at every step; compressed records need the cache
  budget: null              # most that all caches in dir may take together, such as 200GB; null: half of the free disk
augment:                    # training only; null turns all off. Geometry, colour, pixel ops, mixing; top to bottom
                            # within each
  crop: {part: both}
  resized_crop: {part: both}
  rotate: {part: both}
  rot90: {part: both}
  flip: {part: both}
  flip_vertical: {part: both}
  zoom: {part: both}
  shift: {part: both}
  jitter: {part: both}
  brightness: {part: both}
  contrast: {part: both}
  hue: {part: both}
  saturation: {part: both}
  randaugment: {part: both}
  trivial_augment: {part: both}
  blur: {part: both}
  noise: {part: both, std: 0.1, clip: false}
  jpeg: {part: both}
  erase: {part: both}
  mixup:                    # Blends with another example; the label becomes a row of class weights.
    _target_: datamods.augment.Mixup
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    part: both              # of an episode: both, support or query
    alpha: 0.2              # the partner's weight is drawn from Beta(alpha, alpha)
  cutmix:                   # Pastes in a rectangle of another example; the label is weighted by area.
    _target_: datamods.augment.Cutmix
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    part: both              # of an episode: both, support or query
    alpha: 1.0              # the rectangle's share of the area, before the frame clips it, is drawn from Beta(alpha,
                            # alpha)
