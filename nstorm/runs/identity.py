"""Identify a run's settings and the version of its code."""

import ast
import hashlib
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from nstorm.config.settings import Settings
from nstorm.storage.records import INITIAL_CODE_VERSION


def compute_digest(value: Any) -> str:
    """Return 10 hexadecimal digits of the SHA-256 of the JSON-serialisable ``value``."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def compute_code_version(components: Mapping[str, Settings]) -> str:
    """Return the version of a run's code, such as ``"method=2,task=1+0123456789"``.

    A built-in class contributes its ``revision``. A class from outside the package adds a hash
    of its source. Built-in components at revision 1 are left out.

    Args:
        components: The run's method, task, dataset and model, by config group.
    """
    versions = {group: _compute_class_version(type(value)) for group, value in components.items()}
    entries = [f"{group}={version}" for group, version in versions.items() if version != "1"]
    return ",".join(entries) or INITIAL_CODE_VERSION


@cache
def _compute_class_version(component_class: type) -> str:
    bases = [base for base in component_class.__mro__ if issubclass(base, Settings)]
    # Sum the increments, so that a subclass's revision does not hide a change to its base.
    revision = 1 + sum(vars(base).get("revision", 1) - 1 for base in bases)
    external_modules = {
        base.__module__
        for base in component_class.__mro__
        if _get_package(base.__module__) not in {"nstorm", "pydantic", *sys.stdlib_module_names}
    }
    if not external_modules:
        return str(revision)
    return f"{revision}+{_hash_source(external_modules)}"


def _hash_source(module_names: set[str]) -> str:
    """Hash these modules, and the modules of the same project that they import at module level."""
    projects = {_get_project(name) for name in module_names}
    pending = list(module_names)
    trees: dict[str, Any] = {}
    while pending:
        name = pending.pop()
        if name in trees or name not in sys.modules or _get_package(name) == "nstorm":
            continue
        if _get_project(name) in projects:
            tree = _parse_module(sys.modules[name])
            trees[name] = _normalise_tree(tree)
            pending += _list_imports(tree, sys.modules[name].__package__)
    return compute_digest(trees)


def _get_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _get_project(module_name: str) -> Path | str:
    """Return the module's entry in ``sys.path``, or its package if it is an installed one."""
    file_name = getattr(sys.modules.get(module_name), "__file__", None)
    if file_name is None:
        return _get_package(module_name)
    path = Path(file_name)
    import_root = path.parents[module_name.count(".") + (path.stem == "__init__")]
    is_installed = import_root.name in ("site-packages", "dist-packages")
    return _get_package(module_name) if is_installed else import_root


def _parse_module(module: ModuleType) -> ast.Module:
    try:
        return ast.parse(inspect.getsource(module))
    except (OSError, TypeError):  # The module is empty, or has no source file.
        return ast.parse("")


def _list_imports(node: ast.AST, package: str | None) -> Iterator[str]:
    """Yield every name that the imports outside functions could bind to a module."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and (package or not node.level):
        parent = resolve_name("." * node.level + (node.module or ""), package)
        yield parent
        yield from (f"{parent}.{alias.name}" for alias in node.names)
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from _list_imports(child, package)


def _normalise_tree(node: Any) -> Any:
    """Convert a syntax tree to JSON data, without docstrings.

    ``ast.dump`` and ``ast.unparse`` differ between Python versions. Empty fields are left out
    here, because new versions add optional fields to existing nodes.
    """
    if isinstance(node, list):
        return [_normalise_tree(child) for child in node if not _has_no_effect(child)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _normalise_tree(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value}]
    return node


def _has_no_effect(node: Any) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)
