# Compositional-SVRG (Lian, Wang and Liu 2017): snapshots use all the data.
defaults:
  - sc_scsg
  - _self_

name: csvrg
epsilon: null
