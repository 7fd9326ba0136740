# The development environment. On a machine with an NVIDIA card, tools/setup-env swaps the CPU build for a CUDA one.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch>=2.6=cpu*
  - numpy
  - r-base=4.5
  - r-reticulate>=1.41
  - r-rlang
  - r-withr
  - r-bit64
  - r-matrix
  - r-jsonlite
  - r-callr
  - r-testthat
  - r-knitr
  - r-rmarkdown
  - r-remotes
  - r-roxygen2
  - r-lintr
  - pandoc
  - pytest
  - hypothesis
  - ruff
  - mypy
  - pip
  - pip:
      - expecttest
      - nvidia-ml-py
