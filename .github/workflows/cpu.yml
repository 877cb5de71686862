name: CPU

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: reports/out

  versions:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", compiler: g++, environments: oldest }
          # The newest NumPy and SciPy install only on a recent Python.
          - { python: "3.14", compiler: clang++, environments: "conformance,selftest,tests,models" }
          - { python: "3.11", compiler: g++, environments: mock }
    env:
      CXX: ${{ matrix.compiler }}
      TOXENV: ${{ matrix.environments }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install tox && tox
