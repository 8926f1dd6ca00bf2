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
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      # The lab makes namespaces and cgroups, and its cache cannot be on the container's overlay.
      options: --privileged --cgroupns=host
      volumes:
        - /mnt/funicular-lab:/var/cache/funicular-lab
        - /lib/modules:/lib/modules:ro
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
