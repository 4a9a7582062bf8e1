# python train.py data=tetrominoes
defaults: [segmenter]
