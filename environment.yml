# Everything that ./dev needs to build, test and lint thaw.
channels:
  - conda-forge
dependencies:
  # The library
  - libtorch=2.14.1=cpu_mkl*
  - eigen=5.0.1
  - spdlog=1.17.0
  - libhwy=1.4.0
  - nlohmann_json=3.12.0
  - rapidjson=1.1.0.post20250205
  - xxhash=0.8.3
  - libsentencepiece=0.2.1
  - libprotobuf=7.35.1
  - libabseil=20260526.0
  - libutf8proc=2.11.3
  - oniguruma=6.9.10
  - zlib=1.3.2
  - mpich=5.0.2
  # Tests, examples and benchmarks
  - catch2=3.16.0
  - cli11=2.7.2
  - indicators=2.3
  - icu=78.3
  - libpng=1.6
  - libjpeg-turbo=3
  - libexif=0.6
  - huggingface_hub=1.32.0
  # Tools
  - gxx_linux-64=15.3.0
  - clangxx=22.1.0
  - clang-tools=22.1.0
  - compiler-rt=22.1.0
  - lld=22.1.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - python=3.12
  - ruff=0.16.9
  - mypy=1.20.0
