name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # Debian 12 has the kernels that the tests boot. The lab makes namespaces and cgroups.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged --cgroupns=host --init --volume /var/tmp
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y --no-install-recommends python3-venv fonts-dejavu-core
      - run: rustup component add clippy rustfmt
      - run: .ci/run
