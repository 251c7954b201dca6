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
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: requirements*.lock
      - name: Install MRtrix3, which the tests compare with
        run: sudo apt-get update -qq && sudo apt-get install -qq --no-install-recommends mrtrix3
      - run: make lint
        if: matrix.python == '3.11'
      - run: make test

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: docker build --build-arg REVISION="$GITHUB_SHA" --tag bids_wmclass .
      - name: Run both levels, offline and read-only
        run: |
          mkdir demo
          docker run --rm --read-only --network none --user "$(id -u):$(id -g)" --volume "$PWD/demo:/demo" \
            --entrypoint wmclass bids_wmclass demo /demo --groups NC AD --per-group 5
          test -s demo/derivatives/group/results.tsv
