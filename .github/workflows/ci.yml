name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # The Makefile installs Debian's package names. On Ubuntu, Chromium is a snap.
    container:
      image: python:3.14-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v6
      - run: make test

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        target: [gateway, worker]
    steps:
      - uses: actions/checkout@v6
      - run: docker compose build ${{ matrix.target }}
      - run: docker compose run --rm --no-deps ${{ matrix.target }} --help
