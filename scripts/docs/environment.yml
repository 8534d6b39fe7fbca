# What ./dev docs needs.
channels:
  - conda-forge
dependencies:
  - doxygen=1.18.0
