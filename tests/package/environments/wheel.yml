# All but libtorch, which comes from wheel.txt.
channels:
  - conda-forge
dependencies:
  - eigen
  - spdlog
  - libhwy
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
  - cmake
  - ninja
  - ccache
  - python=3.13
  - pip
