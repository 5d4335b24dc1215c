#!/usr/bin/env bash
# Measures tonight's stack in turns with the last one that passed, and exits as `sparsebench compare` does.
#
#   nightly-gate.sh ENGINE requirements.txt [flags of compare]   installs the stack into a new venv
#   nightly-gate.sh ENGINE stack.yaml [flags of compare]         takes an engine file, such as a container's
#
# The stacks are kept in $GATE_STATE. Give each gate a folder of its own.
set -euo pipefail
trap 'exit 2' ERR

if [[ $# -lt 2 || ! -f $2 ]]; then
  echo "usage: $0 ENGINE REQUIREMENTS.txt|ENGINE.yaml [flags of sparsebench compare]" >&2
  exit 2
fi
engine=$1 stack=$2
shift 2

mkdir -p "${GATE_STATE:=$HOME/.local/state/sparsebench-gate}"
state=$(realpath "$GATE_STATE")
exec 9>"$state/lock"
flock 9

# A stack is never changed once it is made, so the baseline stays what it was on the night that it passed.
tonight=$(mktemp -d "$state/night-$(date +%F)-XXXX")
touch "$tonight/made-by-gate"
if [[ $stack == *.yaml || $stack == *.yml ]]; then
  cp "$stack" "$tonight/stack.yaml"
else
  "${GATE_PYTHON:-python3}" -m venv "$tonight/venv"
  "$tonight/venv/bin/python" -m pip install --quiet --requirement "$stack" >&2
  "$tonight/venv/bin/python" -m pip freeze >"$tonight/freeze.txt"
  printf "extends: %s\npython: '%s'\n" "$engine" "${tonight//\'/\'\'}/venv" >"$tonight/stack.yaml"
fi
# An engine is named after its file.
echo "extends: stack.yaml" | tee "$tonight/$engine-tonight.yaml" >"$tonight/$engine-baseline.yaml"
ln -sfn "$tonight" "$state/latest"

baseline=$state/baseline
if [[ ! -L $baseline ]]; then
  echo "There is no baseline yet, so tonight's stack is measured against itself." >&2
  baseline=$tonight
fi

# The flags hold for both sides, so both run tonight's model, weights and scans.
code=0
sparsebench compare "$baseline/$engine-baseline.yaml" "$tonight/$engine-tonight.yaml" "$@" || code=$?
if [[ $code == 0 ]]; then
  ln -sfn "$tonight" "$state/baseline"
fi

for night in "$state"/night-*; do
  if [[ -f $night/made-by-gate && ! $night -ef $tonight && ! $night -ef $state/baseline ]]; then
    rm -rf "$night"
  fi
done
exit "$code"
