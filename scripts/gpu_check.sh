#!/usr/bin/env bash
# Everything that needs a GPU, shortest first. It needs no network and no W&B, only
# DATA_DIR/cifar10.npz, and LibAUC on PYTHONPATH for the timings. Run it again to resume.
# It runs from a checkout, uninstalled, so it also works with Python 3.12 and torch 2.11.
#   gpu_check.sh [DATA_DIR [OUTPUT_DIR]]
set -euo pipefail
python=${PYTHON:-python}
root=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
common=(data_dir="${1:-data}" output_dir="${2:-outputs}" trainer.device=cuda wandb.mode=disabled)
"$python" -c 'from nstorm.hardware import *; print(describe_device(choose_device("cuda")))'

echo "== Tests: CUDA against the CPU, graphs against eager, resuming and fine-tuning"
NSTORM_TEST_DEVICE=cuda "$python" -m pytest -q "$root"/tests/{deep,tasks/test_auc_probe.py}

echo "== Milliseconds a pass, beside LibAUC"
"$python" "$root/benchmarks/bench_auc.py" "${common[@]}"

echo "== Table 1's row for CIFAR10 at 10%"
"$python" "$root/scripts/train.py" "${common[@]}" experiment=table1 dataset=cifar10 dataset.imratio=0.1
