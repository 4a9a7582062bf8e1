# python train.py data=multi_dsprites
defaults: [segmenter]
