"""Gets the most out of a short time on a card that has only torch, Triton, numpy and pytest, and no network.

The stages run in order of worth. Each may use its share of the time that is left, and saves as it goes.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
STAGES = {
    "conformance": (0.3, "(conformance and not bf16 and not int8) or clock or meter"),
    "goldens": (0.3, "golden"),
    "tuning": (0.4, "tuning"),
    "comparison": (0.85, "comparison"),
    "bf16 and int8": (0.6, "conformance and (bf16 or int8)"),
    "training": (1.0, "whole_measurement"),
}
MARGIN_S = 15  # so that a limit of the same length from outside never cuts a stage short


def run_stage(name, seconds, output, options):
    command = [sys.executable, "-u", "-m", "pytest", str(HERE), "-c", str(HERE / "pytest.ini"), "-v", "--tb=short"]
    command += ["-k", STAGES[name][1], f"--save={output}", *options]
    with (output / f"{name}.log").open("w") as log:
        try:
            code = subprocess.run(command, stdout=log, stderr=subprocess.STDOUT, timeout=seconds).returncode
        except subprocess.TimeoutExpired:
            code = None
    said = (output / f"{name}.log").read_text()
    tally = ", ".join(f"{said.count(f' {word} ')} {word.lower()}" for word in ("PASSED", "FAILED", "ERROR", "SKIPPED"))
    print(f"{name}: {tally}{'; out of time' if code is None else ''}", flush=True)
    return code in (0, None) and " FAILED " not in said and " ERROR " not in said


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are those of `make test-gpu`.")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--output", type=Path, default=Path("card"))
    given, options = parser.parse_known_args()
    output, end = given.output.absolute(), time.monotonic() + 60 * given.minutes - MARGIN_S
    output.mkdir(parents=True, exist_ok=True)
    sound = [run_stage(name, share * (end - time.monotonic()), output, options) for name, (share, _) in STAGES.items()]
    print(f"The logs are in {output}. `sparsebench report --results {output / 'results'}` shows the comparison.")
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
