"""Time ``experiment=fast`` on CIFAR10 at 10%, beside the time LibAUC needs for the same AUC.

    python benchmarks/bench_fast.py [overrides, such as data_dir=...]

Ours is the whole command, with start-up and evaluation. LibAUC's is the passes of its published
run, times the pass time that is measured here.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from time import perf_counter

from bench_auc import run_contenders

from nstorm.cli.compose import compose_job

LIBAUC_PASSES = 12_826
LIBAUC_AUC = 0.9257


def main() -> None:
    overrides = ["dataset=cifar10", "seeds=[0]", *sys.argv[1:]]
    ((milliseconds, _),) = run_contenders(["LibAUC"], overrides).values()
    libauc_seconds = LIBAUC_PASSES * milliseconds / 1000
    command = [
        sys.executable,
        str(Path(__file__).parents[1] / "scripts/train.py"),
        "experiment=fast",
    ]
    options = compose_job(*overrides).options
    Path(options.output_dir).mkdir(parents=True, exist_ok=True)
    directory = mkdtemp(prefix="bench_fast_", dir=options.output_dir)
    started = perf_counter()
    subprocess.run([*command, *overrides, f"output_dir='{directory}'"], check=True)
    seconds = (perf_counter() - started) / len(options.seeds)
    results = [json.loads(path.read_bytes()) for path in Path(directory).glob("*/*/result.json")]
    print(f"LibAUC {libauc_seconds:7.0f} s to {LIBAUC_AUC}, at {milliseconds:.1f} ms a pass")
    for result in results:
        test_auc = result["metrics"]["test_auc"]
        print(f"fast   {seconds:7.0f} s to {test_auc:.4f}, {libauc_seconds / seconds:.1f}x")


if __name__ == "__main__":
    main()
