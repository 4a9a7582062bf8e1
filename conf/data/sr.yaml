# python train.py data=sr data.path=DIV2K_train_HR data.val_path=Set5/HR
# Generated from the defaults of datamods.SuperResolution.
_target_: datamods.SuperResolution
path: null                  # a file, a folder, a glob or a URL; null uses demo data
val_path: null              # separate validation data
test_path: null             # separate test data, scored once when training ends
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
batch_size: 16              # global: divided among replicas, so adding devices does not change it
seed: ${oc.select:seed,0}   # decides the order and the augmentation, never the splits
scale: 4                    # 2, 3, 4 or 8; 1 for pairs of equal size, such as RealSR's
crop: 96                    # side of high in training, a multiple of scale; smaller images are enlarged
low_path: null              # ready-made inputs for path, paired by name; null makes them by bicubic reduction
val_low_path: null          # the same for val_path; with low_path set, only bicubic asks for reduction
test_low_path: null         # the same for test_path
own_names: false            # true: folders that share file names hold unrelated images, not inputs and targets
antialias: true             # false gives Fast-SRGAN's aliased reduction, whose scores are not comparable with published
                            # ones
low_range: [0.0, 1.0]       # of low
high_range: [-1.0, 1.0]     # of high
border: reflect             # what geometric ops show past the edge of an image; constant is grey
cache:                      # decoded examples on disk; batches are the same with it and without it
  dir: null                 # null: $DATAMODS_CACHE, else the platform's user cache folder
  enabled: true             # false decodes from the files at every step; compressed records need the cache
  budget: null              # most that all caches in dir may take together, such as 200GB; null: half of the free disk
augment:                    # training only; null turns all off. blur, noise, jpeg and erase spoil low and leave high
                            # alone
  crop:                     # Crops or pads each edge by an offset of its own, and fits the result to the frame.
    _target_: datamods.augment.CropOrPad
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    fraction: 0.1           # largest offset of an edge, as a share of the width or height
  resized_crop:             # Enlarges a random part of the frame to fill it.
    _target_: datamods.augment.ResizedCrop
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    area: [0.5, 1.0]        # range of the part's share of the area
    ratio: [0.75, 1.33]     # range of its width to height, relative to the frame's
  rotate:                   # Turns about the centre.
    _target_: datamods.augment.Rotate
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    degrees: 15.0           # largest angle, either way
  rot90:                    # Turns by 1, 2 or 3 quarter turns, so p=0.75 makes all four ways up equally likely.
    _target_: datamods.augment.Rot90
    p: 0.75                 # chance of applying it to an example; 0 turns it off
  flip:                     # Mirrors left to right. Left and right joints swap.
    _target_: datamods.augment.Flip
    p: 0.5                  # chance of applying it to an example; 0 turns it off
  flip_vertical:            # Mirrors top to bottom. Left and right joints swap.
    _target_: datamods.augment.FlipVertical
    p: 0.5                  # chance of applying it to an example; 0 turns it off
  zoom:                     # Scales about the centre.
    _target_: datamods.augment.Zoom
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    scale: [0.8, 1.25]      # range of the factor: below 1 zooms out, above 1 zooms in
  shift:                    # Moves by whole pixels.
    _target_: datamods.augment.Shift
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    fraction: 0.1           # farthest move, as a share of the width and of the height
  jitter:                   # Pads each side with the border (a reflection, except for pose) and crops back at random.
    _target_: datamods.augment.Jitter
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    pixels: 4               # padding on each side
  brightness:               # Adds one amount to every channel.
    _target_: datamods.augment.Brightness
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    delta: 0.2              # largest change either way, as a share of the value range
  contrast:                 # Scales the distance from mid-grey.
    _target_: datamods.augment.Contrast
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    factor: [0.8, 1.2]      # range of the factor; 1 changes nothing
  hue:                      # Turns colours about the grey axis of YIQ.
    _target_: datamods.augment.Hue
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    delta: 0.05             # largest turn either way, as a share of the colour wheel
  saturation:               # Scales the distance from each pixel's luma.
    _target_: datamods.augment.Saturation
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    factor: [0.7, 1.3]      # range of the factor; 0 is grey and 1 changes nothing
  blur:                     # Blurs with a Gaussian; for super-resolution, before the reduction.
    _target_: datamods.augment.Blur
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    sigma: [0.2, 2.0]       # range of its standard deviation, in pixels
  noise:                    # Adds Gaussian noise.
    _target_: datamods.augment.Noise
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    std: 0.05               # standard deviation, in the units of the model's input
    clip: true              # keep pixels within their range
  jpeg:                     # Encodes as a baseline JPEG with 4:2:0 chroma, and decodes it.
    _target_: datamods.augment.Jpeg
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    quality: [30.0, 95.0]   # range of libjpeg's quality
  erase:                    # Covers a random rectangle. Labels under it stay, as for a hidden object.
    _target_: datamods.augment.Erase
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    area: [0.02, 0.2]       # range of its share of the area
    ratio: [0.3, 3.3]       # range of its width to height
    value: 0.5              # its grey level, from 0 for black to 1 for white
