# This workflow has never been run. `make wheels` does the same for one machine, and is tested.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.os }}
    env:
      # Both wheels are py3-none, so one interpreter builds for all.
      CIBW_BUILD: cp312-manylinux_* cp312-macosx_*
      CIBW_ARCHS: native
      MACOSX_DEPLOYMENT_TARGET: "13.0"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "cibuildwheel>=4,<5"
      - name: Build Auricle
        run: cibuildwheel --output-dir dist
      - name: Build a portable ggml-python
        run: |
          pin=$(grep -o 'ggml-python==[0-9.]*' pyproject.toml)
          pip download --no-deps --no-binary ggml-python --dest build "$pin"
          CIBW_ENVIRONMENT="CMAKE_ARGS='$(make -s portable-flags)'" \
            cibuildwheel --output-dir dist build/ggml_python-*.tar.gz
      - run: python scripts/check_wheels.py dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
