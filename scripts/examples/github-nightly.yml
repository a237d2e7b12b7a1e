# Copy to .github/workflows/ in the compiler's repository, beside a kbisect.toml that sets cc, repo and build.
# Set the repository variable KBISECT_SOURCE to kbisect's git URL.
name: kbisect nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: write # the board is the `kbisect` branch of this repository

concurrency: kbisect-nightly

jobs:
  nightly:
    runs-on: ubuntu-24.04
    env:
      KBISECT_BOARD: ${{ github.server_url }}/${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
      SOURCE: ${{ vars.KBISECT_SOURCE }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # for blame
      - name: Install
        run: |
          sudo apt-get update
          sudo apt-get install -y flex bison bc libelf-dev libssl-dev \
            gcc-aarch64-linux-gnu gcc-riscv64-linux-gnu qemu-system-{arm,misc,x86}
          pipx install "kbisect @ git+$SOURCE"
          gh auth setup-git
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/kbisect
          key: kbisect-${{ github.run_id }}
          restore-keys: kbisect-
      - run: kbisect nightly --time-limit 5h --output report
      # Saved after a red night too, and after one that ran out of time.
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: ~/.cache/kbisect
          key: kbisect-${{ github.run_id }}
      - if: always()
        run: cat report/summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: kbisect-report
          path: report
