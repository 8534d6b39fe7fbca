# The oldest libtorch that thaw supports, with whatever versions of the rest go with it.
channels:
  - conda-forge
dependencies:
  - libtorch=2.8.0=cpu_mkl*
  - eigen=3.4
  - spdlog
  - libhwy=1.2
  - nlohmann_json
  - rapidjson
  - xxhash
  - libsentencepiece
  - libprotobuf
  - libabseil
  - libutf8proc
  - oniguruma
  - zlib
  - mpich
  - catch2=3
  - cli11
  - indicators
  - icu
  - clangxx=22
  - lld=22
  - cmake=3.25
  - ninja
  - ccache
