# Runs on a self-hosted runner with the label "gpu".
#
# A fork's code runs here only when a maintainer adds the label "run-on-gpu", and only the commit
# that the pull request had at that moment. A pull request can edit this file, so the repository
# must also require approval for every outside contributor's workflow run; see docs/gate.md.
name: GPU

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]

permissions:
  contents: read

jobs:
  gate:
    if: >-
      (github.event.action != 'labeled'
       && github.event.pull_request.head.repo.full_name == github.repository)
      || (github.event.action == 'labeled' && github.event.label.name == 'run-on-gpu')
    runs-on: [self-hosted, gpu]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      - run: python -m tox -e gpu
      - name: Gate against the base
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: .tox/shared-gpu/bin/normcheck gate "git:$BASE:fused" fused --device gpu --out reports/out/gate
      - name: Job summary
        if: always()
        run: find reports/out -name summary.md -exec cat {} + >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu-reports
          path: reports/out
