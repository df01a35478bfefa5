# Every conda-forge package that the project needs, pinned. The file is an ordinary conda environment;
# scripts/provision.py also reads the "group" comments, so that each make target installs only its share.
# The libraries are part of every share, and are all that pip and plain CMake install.
name: modelrun
channels:
  - conda-forge
dependencies:
  # group: libraries
  - onednn=3.13.4=omp*
  # One OpenMP runtime for oneDNN, modelrun and PyTorch, whether or not PyTorch is installed.
  - _openmp_mutex=4.5=*_llvm
  - llvm-openmp=23.1.3
  - libstdcxx=16.2.0
  - flatbuffers=25.12.19
  - libzip=1.12.1
  - libhwy=1.4.0
  - fmt=12.1.0
  - libutf8proc=2.11.3
  - spdlog=1.17.0
  - cli11=2.7.2
  - nlohmann_json=3.12.0
  - dlpack=1.3
  - eigen=5.0.1
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  # Points an installation at its own copies of the libraries.
  - patchelf=0.19.2
  # group: build
  - python=3.12
  - numpy=2.5.4
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - nanobind=2.12.0
  - pip=26.2.1
  # group: dist
  # The compiler is the oldest that is supported, and the C library that of manylinux_2_28.
  - gxx_impl_linux-64=12.4.0
  - sysroot_linux-64=2.28
  - auditwheel=6.6.0
  # group: convert
  - pytorch=2.13.0=cpu*
  # group: test
  - gtest=1.17.0
  - gmock=1.17.0
  - rapidcheck=2023.4.13
  - pytest=9.1.1
  - pkgconf=2.5.1
  - hypothesis=6.170.1
  - torchvision=0.28.0=cpu*
  - timm=1.0.27
  - transformers=5.17.0
  - pillow=12.3.0
  - scikit-learn=1.9.1
  # group: clang
  # Builds with the sanitizers, and holds the compiler headers, such as <stddef.h>, that clang-tidy needs.
  - clang-22=22.1.0
  - compiler-rt22=22.1.0
  # group: lint
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - ruff=0.16.9
  - mypy=1.20.0
