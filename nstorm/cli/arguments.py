"""Quote command-line overrides, so that Hydra reads paths and names as they were typed."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from nstorm.errors import InputError

_PATH_KEY = re.compile(r"(^|[+._])(path|dir)$|^\+*(model\.)?(run|weights|input|output|export)$")
_NAME_KEY = re.compile(
    r"(^|[+.])(name|label|project|entity|\w*column)$|^\+*(names\..+|baseline|table\.experiment)$"
)
_NAME_LIST_KEY = re.compile(r"^\+*dataset\.(positive|columns)$")

_QUOTED_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST_ITEM = re.compile(
    rf"(?:^|,)\s*({_QUOTED_TEXT}|\[[^\]]*\]|(?:\$\{{[^}}]*\}}|[^,])*?)\s*(?=,|$)", re.DOTALL
)
_SWEEP_FUNCTION = re.compile(r"(choice|range|sort|shuffle)\(.*\)")
_UNCLOSED_INTERPOLATION = re.compile(r"\$\{(?![^}]*\})")


def quote_overrides(arguments: Sequence[str]) -> list[str]:
    """Return ``arguments`` with the values of text settings in Hydra's quotes.

    ``null``, interpolations, values that are quoted already and, in a sweep, comma-separated
    values keep their meaning.

    Raises:
        InputError: If a comma could be either part of a value or a sweep.
    """
    # An experiment preset can turn on MULTIRUN.
    may_sweep = any(
        argument in ("-m", "--multirun") or argument.startswith(("hydra.mode=", "experiment="))
        for argument in arguments
    )
    return [_quote_override(argument, may_sweep=may_sweep) for argument in arguments]


def escape_interpolations(text: str) -> str:
    """Return a config value that OmegaConf resolves to ``text``."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _quote_override(argument: str, *, may_sweep: bool) -> str:
    key, separator, value = argument.partition("=")
    if not separator or key.startswith(("-", "~")):
        return argument
    accepts_list = bool(_NAME_LIST_KEY.search(key))
    if not (accepts_list or _PATH_KEY.search(key) or _NAME_KEY.search(key)):
        # A user's own setting can be text too. Malformed lists and functions remain errors.
        is_text = not set(value) & set(",[({") and not _is_valid_override(argument)
        return f"{key}={_quote_value(value)}" if is_text else argument
    if may_sweep and _SWEEP_FUNCTION.fullmatch(value):
        return argument
    values = _split_sweep(key, value) if may_sweep else [value]
    return f"{key}={','.join(_quote_value(text, accepts_list=accepts_list) for text in values)}"


def _is_valid_override(argument: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        return False
    return True


def _split_sweep(key: str, value: str) -> list[str]:
    values = _LIST_ITEM.findall(value)
    if len(values) < 2:
        return [value]
    is_path = bool(_PATH_KEY.search(key))
    is_one_path = is_path and _path_exists(value)
    is_path_list = is_path and all(map(_path_exists, values))
    if is_one_path and not is_path_list:
        return [value]
    has_spaces = ",".join(values) != value
    is_quoted = all(re.fullmatch(_QUOTED_TEXT, text) for text in values)
    if is_one_path or (has_spaces and not is_path_list and not is_quoted):
        raise InputError(
            f"{key}={value} could be one value or a sweep over {len(values)} values. Write "
            f"{key}={_quote_value(value)} for one value, or "
            f"{key}={','.join(map(_quote_value, values))} for a sweep, "
            "and protect the quotes from the shell"
        )
    return values


def _path_exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111  These never raise.


def _quote_value(text: str, *, accepts_list: bool = False) -> str:
    if text == "null" or re.fullmatch(_QUOTED_TEXT, text):
        return text
    if accepts_list and text.startswith("[") and text.endswith("]"):
        items = _LIST_ITEM.findall(text[1:-1]) if text[1:-1].strip() else []
        return f"[{','.join(map(_quote_value, items))}]"
    text = _UNCLOSED_INTERPOLATION.sub(r"\\${", text)
    return QuotedString(text, Quote.single).with_quotes()
