name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last one becomes python3.
          python-version: |
            3.12
            3.11
      - run: .ci/run

  other-machines:
    name: ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e '.[test]'
      - run: python -m safenum
      - run: pytest -n auto
      - run: pytest -n auto -m "" tests/conformance -k reproducible

  weekly:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: mutants, newest JAX and CUDA
            install: jax jax-cuda13-plugin nvidia-cuda-nvcc
            run: python -m tools.mutate
          - name: mutants, JAX 0.10.2
            install: jax==0.10.2
            run: python -m tools.mutate 0.10.2
          - name: mutants, JAX 0.6.2
            install: jax==0.6.2
            run: python -m tools.mutate 0.6.2
          - name: mutants, JAX 0.4.30
            install: jax==0.4.30 jaxlib==0.4.30
            run: python -m tools.mutate 0.4.30
          - name: JAX pre-releases
            install: --pre jax jaxlib
            run: pytest -n auto -m "not exhaustive"
    env:
      JAX_PLATFORMS: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e '.[test]' ${{ matrix.install }}
      - run: ${{ matrix.run }}

  exhaustive:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        share: [0, 1, 2, 3, 4, 5] # as many as SHARES in tools/prove_device.py
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e '.[test,plot,checkpoint-test,libraries-test]'
      - run: >-
          python -m pytest -n auto -m "exhaustive or weekly"
          -p tools.prove_device --share=${{ matrix.share }}
