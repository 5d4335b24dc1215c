# A GitHub Actions workflow for your own repository: copy it to .github/workflows/.
# It gates each pull request that changes the version in spconv-version.txt, and can be a required check.
name: Engine upgrade gate

on:  # with no `paths`: a required check that does not start leaves its pull request pending
  pull_request:
  merge_group:

permissions:
  contents: read

defaults:
  run:
    shell: bash  # named, so that a failure inside a pipe fails its step

jobs:
  compare:
    runs-on: [self-hosted, linux]  # the hardware that you deploy on
    timeout-minutes: 180
    env:
      SPARSEBENCH_SOURCE: ${{ vars.SPARSEBENCH_SOURCE }}  # git+URL@COMMIT of your copy of sparsebench
      GATE_FLAGS: --target a100 --suite full --workload voxelnext  # add --scan and --weights for your own
      BASE_COMMIT: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Read the versions
        run: |
          before=$(git show "$BASE_COMMIT:spconv-version.txt" | tr -cd '[:graph:]')
          after=$(tr -cd '[:graph:]' < spconv-version.txt)
          printf 'BEFORE=%s\nAFTER=%s\n' "$before" "$after" >> "$GITHUB_ENV"
      - uses: actions/setup-python@v5  # sparsebench needs 3.11 or later, and Ubuntu 22.04 has 3.10
        if: env.BEFORE != env.AFTER
        with:
          python-version: "3.11"
      - name: Install
        if: env.BEFORE != env.AFTER
        run: |
          python -m venv "$RUNNER_TEMP/sparsebench"
          "$RUNNER_TEMP/sparsebench/bin/pip" install "$SPARSEBENCH_SOURCE"
          echo "$RUNNER_TEMP/sparsebench/bin" >> "$GITHUB_PATH"
      - name: Compare  # passes only with exit code 0: everything was compared, and held
        if: env.BEFORE != env.AFTER
        run: |
          read -ra flags <<< "$GATE_FLAGS"
          sparsebench compare "spconv@$BEFORE" "spconv@$AFTER" "${flags[@]}" --markdown | tee -a "$GITHUB_STEP_SUMMARY"
