# conda env create -f environment.yml && conda activate nstorm
name: nstorm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - -e .[dev]
