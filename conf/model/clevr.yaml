# python train.py data=clevr
defaults: [segmenter]
