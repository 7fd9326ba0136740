# R CMD check with a real PyTorch, which pt_install() installs as it would for a user, and then the Python tests.
name: check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest, ubuntu-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      NOT_CRAN: "true"
      GITHUB_PAT: ${{ secrets.GITHUB_TOKEN }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: r-lib/actions/setup-pandoc@v2
      - uses: r-lib/actions/setup-r@v2
        with:
          use-public-rspm: true
      - uses: r-lib/actions/setup-r-dependencies@v2
        with:
          extra-packages: any::rcmdcheck, local::.
          needs: check
      - name: Install PyTorch
        shell: Rscript {0}
        run: |
          packages <- c("pytest", "hypothesis", "expecttest")
          plan <- retorch::pt_install(packages = packages, python = Sys.which("python"))
          stopifnot(plan$report$healthy)
          python <- reticulate::virtualenv_python(plan$environment)
          cat("RETICULATE_PYTHON=", python, "\n", sep = "", file = Sys.getenv("GITHUB_ENV"), append = TRUE)
      - name: Make sure that the check will not skip what needs PyTorch
        shell: Rscript {0}
        run: stopifnot(retorch::pt_is_ready())
      - uses: r-lib/actions/check-r-package@v2
        with:
          upload-snapshots: true
      - name: Test the Python helper
        if: ${{ !cancelled() }}
        shell: bash
        run: '"$RETICULATE_PYTHON" -m pytest -q'
