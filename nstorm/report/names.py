"""Display names of methods, tasks, datasets and metrics."""

import re
from typing import Any

METHOD_NAMES = {
    "scgda": "SCGDA",
    "pdsca": "PDSCA",
    "nstorm": "NSTORM",
    "ada_nstorm": "ADA-NSTORM",
    "ce": "CE",
    "scgd": "SCGD",
    "ascgd": "ASCGD",
    "csvrg": "C-SVRG",
    "sc_scsg": "SC-SCSG",
    "adam": "Adam",
}
"""The built-in methods, in the order of table columns and legends."""

DISPLAY_NAMES = METHOD_NAMES | {
    "auc": "Deep AUC",
    "dro": "DRO",
    "mean_variance": "Mean-variance",
    "pl": "PL dual",
    "policy_evaluation": "Policy evaluation",
    "portfolio": "Portfolio",
    "sne": "SNE",
    "toy": "Toy",
    "cat_vs_dog": "CAT_vs_DOG",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "stl10": "STL10",
    "digits": "Digits",
    "french-europe": "Europe",
    "french-global": "Global",
    "french-japan": "Japan",
    "french-north_america": "North America",
    "none": "",
    "synthetic": "Synthetic",
}
"""The default names of methods, tasks and datasets. The ``names`` option overrides them."""

_METRIC_NAMES = {
    "val_auc": "Validation AUC",
    "test_auc": "Test AUC",
    "last_test_auc": "Last test AUC",
    "best_test_auc": "Best test AUC",
    "average_precision": "Average precision",
    "recall_at_fpr": "Recall at fixed FPR",
    "objective": "Objective",
    "gap": "Gap",
    "grad_norm": "Gradient norm",
    "mean_grad_norm": "Mean gradient norm",
    "u_error": "Squared error of u",
    "v_error": "Squared error of v",
    "w_error": "Squared error of w",
    "y_error": "Squared error of y",
    "epoch": "Epoch",
    "passes": "Passes",
    "queries": "Queries",
    "samples": "Samples",
    "seconds": "Training seconds",
    "step": "Step",
}


def get_metric_name(key: str) -> str:
    """Return the display name of a metric or of a column of ``metrics.csv``."""
    return _METRIC_NAMES.get(key, key)


def get_method_order(method: str) -> tuple[int, str]:
    """Return a sort key that puts the built-in methods first."""
    methods = list(METHOD_NAMES)
    return methods.index(method) if method in methods else len(methods), method


def format_value(value: Any) -> str:
    """Format the value of a setting, with six significant digits for a float."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def format_count(count: float, noun: str) -> str:
    """Format a count with a regular noun, as in "1 seed" and "3 seeds"."""
    return f"{count:,g} {noun}{'' if count == 1 else 's'}"


def format_percentage(fraction: float | None) -> str:
    """Format an imbalance ratio, or return "" for None."""
    return f"{100 * fraction:g}%" if fraction else ""


def join_nonempty(*parts: str, separator: str = ", ") -> str:
    """Join the parts that are not empty."""
    return separator.join(filter(None, parts))


class FileNamer:
    """Derive file stems that are safe and unique, also on a case-insensitive file system."""

    def __init__(self) -> None:
        self._stems: set[str] = set()

    def create_stem(self, *parts: str) -> str:
        """Join ``parts``, except "none", with underscores. A repeated stem gets a number."""
        text = "_".join(part for part in parts if part not in ("", "none"))
        base = re.sub(r"[^\w.-]+", "_", text).encode()[:150].decode(errors="ignore")
        stem = base
        count = 1
        while stem.casefold() in self._stems:
            count += 1
            stem = f"{base}_{count}"
        self._stems.add(stem.casefold())
        return stem
