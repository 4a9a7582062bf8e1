# python train.py data=cater
defaults: [segmenter]
