# The Python implementations that thaw is checked and benchmarked against: ./dev python SCRIPT.
# PyTorch is the build that the library links, so benchmarks compare like with like.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  - pip
