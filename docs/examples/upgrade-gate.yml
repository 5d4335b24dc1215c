# A GitHub Actions workflow for your own repository: copy it to .github/workflows/.
# It gates each pull request that changes the version in spconv-version.txt.
name: Engine upgrade gate

on:
  pull_request:
    paths: [spconv-version.txt]

permissions:
  contents: read

jobs:
  compare:
    runs-on: [self-hosted, linux]  # the hardware that you deploy on
    timeout-minutes: 180
    env:
      SPARSEBENCH_SOURCE: ${{ vars.SPARSEBENCH_SOURCE }}  # git+URL@COMMIT of your copy of sparsebench
      GATE_FLAGS: --target a100 --suite full --workload voxelnext  # add --scan and --weights for your own
      BASE_COMMIT: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install
        run: |
          python3 -m venv "$RUNNER_TEMP/sparsebench"
          "$RUNNER_TEMP/sparsebench/bin/pip" install "$SPARSEBENCH_SOURCE"
          echo "$RUNNER_TEMP/sparsebench/bin" >> "$GITHUB_PATH"
      - name: Compare  # fails on a regression (1), and when it cannot tell (3)
        run: |
          before=$(git show "$BASE_COMMIT:spconv-version.txt" | tr -d '[:space:]')
          after=$(tr -d '[:space:]' < spconv-version.txt)
          read -ra flags <<< "$GATE_FLAGS"
          sparsebench compare "spconv@$before" "spconv@$after" "${flags[@]}" --markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results
          path: results/
