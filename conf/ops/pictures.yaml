# python train.py data.augment.rotate.degrees=30
# Generated: the ops for any picture, all off.
crop:                       # Crops or pads each edge by an offset of its own, and fits the result to the frame.
  _target_: datamods.augment.CropOrPad
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  fraction: 0.1             # largest offset of an edge, as a share of the width or height
resized_crop:               # Enlarges a random part of the frame, or of the whole picture, to fill the frame.
  _target_: datamods.augment.ResizedCrop
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  area: [0.5, 1.0]          # range of the part's share of the area
  ratio: [0.75, 1.33]       # range of its width to height, relative to the frame's
  whole: false              # true draws from the whole stored picture, as torchvision does
rotate:                     # Turns about the centre.
  _target_: datamods.augment.Rotate
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  spread: uniform           # of its draws: uniform, or normal and then clipped or truncated at the largest
  sigmas: 1.0               # standard deviations of that normal in the largest
  degrees: 15.0             # largest angle, either way
rot90:                      # Turns by 1, 2 or 3 quarter turns, so p=0.75 makes all four ways up equally likely.
  _target_: datamods.augment.Rot90
  p: 0.0                    # chance of applying it to an example; 0 turns it off
flip:                       # Mirrors left to right. Left and right joints swap.
  _target_: datamods.augment.Flip
  p: 0.0                    # chance of applying it to an example; 0 turns it off
flip_vertical:              # Mirrors top to bottom. Left and right joints swap.
  _target_: datamods.augment.FlipVertical
  p: 0.0                    # chance of applying it to an example; 0 turns it off
zoom:                       # Scales about the centre.
  _target_: datamods.augment.Zoom
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  scale: [0.8, 1.25]        # range of the factor: below 1 zooms out, above 1 zooms in
shift:                      # Moves by whole pixels.
  _target_: datamods.augment.Shift
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  spread: uniform           # of its draws: uniform, or normal and then clipped or truncated at the largest
  sigmas: 1.0               # standard deviations of that normal in the largest
  fraction: 0.1             # farthest move, as a share of the width and of the height
jitter:                     # Pads each side with the border (a reflection, except for pose) and crops back at random.
  _target_: datamods.augment.Jitter
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  pixels: 4                 # padding on each side
brightness:                 # Adds one amount to every channel.
  _target_: datamods.augment.Brightness
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  delta: 0.2                # largest change either way, as a share of the value range
contrast:                   # Scales the distance from mid-grey.
  _target_: datamods.augment.Contrast
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  factor: [0.8, 1.2]        # range of the factor; 1 changes nothing
hue:                        # Turns colours about the grey axis of YIQ.
  _target_: datamods.augment.Hue
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  delta: 0.05               # largest turn either way, as a share of the colour wheel
saturation:                 # Scales the distance from each pixel's luma.
  _target_: datamods.augment.Saturation
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  factor: [0.7, 1.3]        # range of the factor; 0 is grey and 1 changes nothing
randaugment:                # Applies some of 14 moves and changes of colour, all at one magnitude.
  _target_: datamods.augment.RandAugment
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  count: 2                  # how many, drawn with replacement
  magnitude: 9              # from 0 to 30, as in torchvision; timm's 0 to 10 is another scale
trivial_augment:            # TrivialAugmentWide: one of RandAugment's members, at a random magnitude of a wider range.
  _target_: datamods.augment.TrivialAugment
  p: 0.0                    # chance of applying it to an example; 0 turns it off
blur:                       # Blurs with a Gaussian; for super-resolution, before the reduction.
  _target_: datamods.augment.Blur
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  sigma: [0.2, 2.0]         # range of its standard deviation, in pixels
noise:                      # Adds Gaussian noise.
  _target_: datamods.augment.Noise
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  std: 0.05                 # standard deviation, or a range of it, in the units of the value range
  clip: true                # keep pixels within their range
  grey: 0.0                 # chance that all channels get the same noise
jpeg:                       # Encodes as a baseline JPEG with 4:2:0 chroma, and decodes it.
  _target_: datamods.augment.Jpeg
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  quality: [30.0, 95.0]     # range of libjpeg's quality
erase:                      # Covers a random rectangle. Labels under it stay, as for a hidden object.
  _target_: datamods.augment.Erase
  p: 0.0                    # chance of applying it to an example; 0 turns it off
  area: [0.02, 0.2]         # range of its share of the area
  ratio: [0.3, 3.3]         # range of its width to height
  value: 0.5                # its grey level, from 0 for black to 1 for white
