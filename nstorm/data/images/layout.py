"""Decide which level of a directory tree names the splits, the classes and the subjects.

Each decision considers the whole tree. Where two readings remain, the error names both.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby

from nstorm.data.images.labels import (
    LabelledFile,
    format_names,
    normalise_name,
    select_positive_classes,
)
from nstorm.errors import InputError

SUBJECT_HINT = "set dataset.group_depth=0 if the sub-directories of a class are not subjects"
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "tests", "testing", "holdout", "eval", "evaluation"), "test"),
}
_SPLIT_WORD = rf"({'|'.join(_SPLIT_WORDS)})[\W_]*(?:set|data|dataset|images|imgs|split)?"
_SPLIT_NAME = re.compile(rf"[\W\d_]*{_SPLIT_WORD}[\W\d_]*")
"""Matches a whole name that only names a split, such as ``training_set`` or ``val2017``."""
_EMBEDDED_SPLIT_NAME = re.compile(rf"(?<![a-z]){_SPLIT_WORD}(?![a-z])")
"""Matches within a name such as ``seg_train``, which may also be a class: ``test_negative``."""
_MAX_CLASS_LIKE_NAMES = 5
"""A level with at most this many names may hold classes even if no name recurs."""

type DirectoryPath = tuple[str, ...]


def parse_layout(
    names: Iterable[str], positive: set[str], group_depth: int
) -> tuple[list[LabelledFile], set[str]]:
    """Label the files that are in a class directory.

    Args:
        names: POSIX paths of image files, relative to the dataset's root.
        positive: The normalised names of the positive classes, or an empty set to infer one.
        group_depth: How many of the levels that are neither split nor class identify a subject.

    Returns:
        The labelled files, in the order of ``names``, and the positive classes.

    Raises:
        InputError: If the tree is ambiguous or inconsistent, or has fewer than two classes.
    """
    directories = {name: name.rpartition("/")[0] for name in names}
    file_counts = Counter(directories.values())
    paths = {directory: _parse_path(directory) for directory in file_counts if directory}
    splits = _extract_splits(paths)
    if splits:
        paths = {directory: path for directory, (_, path) in splits.items() if path}
    path_counts: Counter[DirectoryPath] = Counter()
    for directory, path in paths.items():
        path_counts[path] += file_counts[directory]
    level = _find_class_level(path_counts, positive)
    paths = {directory: path for directory, path in paths.items() if len(path) > level}
    subjects = _extract_subjects(paths, level, group_depth)
    files = [
        LabelledFile(
            name,
            paths[directory][level],
            splits[directory][0] if splits else None,
            subjects[directory],
        )
        for name, directory in directories.items()
        if directory in paths
    ]
    class_counts = Counter(file.class_name for file in files)
    if len(class_counts) < 2:
        where = "in each split directory" if splits else "in dataset.path"
        raise InputError(
            f"expected a sub-directory of images for each of at least two classes {where}; "
            f"found {format_names(class_counts)}"
        )
    if splits:
        _check_given_splits(files, positive)
    return files, select_positive_classes(class_counts, positive)


def _parse_path(directory: str) -> DirectoryPath:
    """Normalise the components. Unpacking an archive often doubles one, as in ``train/train``."""
    components = normalise_name(directory).split("/")
    runs = [(name, len(list(run))) for name, run in groupby(components)]
    # A repeated number, as in class 1 and subject 1, is a coincidence.
    return tuple(name for name, count in runs for _ in range(count if name.isdigit() else 1))


def _get_level_names(paths: Iterable[DirectoryPath]) -> list[set[str]]:
    """Return the distinct names at each level."""
    level_names: dict[int, set[str]] = defaultdict(set)
    for path in paths:
        for level, name in enumerate(path):
            level_names[level].add(name)
    return list(level_names.values())


def _extract_splits(paths: Mapping[str, DirectoryPath]) -> dict[str, tuple[str, DirectoryPath]]:
    """Return the split and the other components of each path in a split directory."""
    for level, names in enumerate(_get_level_names(paths.values())):
        name_splits = _match_split_names(names, level, paths.values())
        if not name_splits:
            continue
        if "train" not in name_splits.values():
            raise InputError(
                f"dataset.path has the split directories {format_names(name_splits)}, but none "
                "for training; move the training classes into a directory named train"
            )
        splits = {
            directory: (name_splits[path[level]], path[:level] + path[level + 1 :])
            for directory, path in paths.items()
            if len(path) > level and path[level] in name_splits
        }
        known_names = {path[0] for _, path in splits.values() if path}
        for directory in paths.keys() - splits.keys():
            if known_names.intersection(paths[directory]):
                raise InputError(
                    f"{directory} holds labelled images, but is in none of the split directories "
                    f"{format_names(name_splits)}; move it into train, val or test, or out of "
                    "dataset.path"
                )
        return splits
    return {}


def _match_split_names(
    names: set[str], level: int, paths: Collection[DirectoryPath]
) -> dict[str, str]:
    """Return the split that each of a level's ``names`` denotes, if that level holds splits."""
    exact_matches = {name: match for name in names if (match := _SPLIT_NAME.fullmatch(name))}
    matches = {name: match for name in names if (match := _EMBEDDED_SPLIT_NAME.search(name))}
    name_splits = {name: _SPLIT_WORDS[match[1]] for name, match in matches.items()}
    if level > 0 and 2 * len(matches) <= len(names):
        return {}
    if len(set(name_splits.values())) < 2:
        # A lone "train" without sub-directories is a class, as in a dataset of vehicles.
        is_parent = level == 0 and any(len(path) > 1 and path[0] in exact_matches for path in paths)
        return {name: name_splits[name] for name in exact_matches} if is_parent else {}
    eval_names = {name for name, match in matches.items() if match[1].startswith("eval")}
    if any(name_splits[name] == "test" for name in matches.keys() - eval_names):
        # Beside another test directory, "eval" is the validation split.
        name_splits |= dict.fromkeys(eval_names, "val")
    return name_splits


def _find_class_level(path_counts: Counter[DirectoryPath], positive: set[str]) -> int:
    """Return the first level that has the ``positive`` names or, without any, the top level."""
    level_names = _get_level_names(path_counts)
    if positive:
        return next((level for level, names in enumerate(level_names) if positive <= names), 0)
    for level, names in enumerate(level_names[1:], start=1):
        if len(names) > 1 and _resembles_classes(path_counts, level):
            raise InputError(
                f"the classes could be {format_names(level_names[0])} or, at a lower level, "
                f"{format_names(names)}; set dataset.positive to the positive class"
            )
    return 0


def _resembles_classes(path_counts: Counter[DirectoryPath], level: int) -> bool:
    """Return whether most files are under few names at ``level``, or under names that recur."""
    top_names = defaultdict(set)
    file_counts: Counter[str] = Counter()
    for path, count in path_counts.items():
        if len(path) > level:
            top_names[path[level]].add(path[0])
            file_counts[path[level]] += count
    has_few_names = len(file_counts) <= _MAX_CLASS_LIKE_NAMES
    class_like_count = sum(
        count for name, count in file_counts.items() if has_few_names or len(top_names[name]) > 1
    )
    return 2 * class_like_count > path_counts.total()


def _extract_subjects(
    paths: Mapping[str, DirectoryPath], class_level: int, group_depth: int
) -> dict[str, str | None]:
    """Return each directory's subject. A level with one name, such as ``images``, is ignored."""
    level_names = _get_level_names(paths.values())
    subject_levels = [
        level for level, names in enumerate(level_names) if level != class_level and len(names) > 1
    ][:group_depth]
    return {
        directory: "/".join(path[level] for level in subject_levels if level < len(path)) or None
        for directory, path in paths.items()
    }


def _check_given_splits(files: list[LabelledFile], positive: set[str]) -> None:
    """Refuse a class that only a held-out split has, and a subject that is in two splits."""
    known_classes = positive | {file.class_name for file in files if file.split == "train"}
    first_files: dict[str, LabelledFile] = {}
    for file in files:
        if file.class_name not in known_classes:
            raise InputError(
                f"{file.name} is in the class {file.class_name}, which the training split lacks "
                f"(it has {format_names(known_classes)}); rename the directory, move it out of "
                "dataset.path, or list it in dataset.positive"
            )
        if (
            file.subject
            and (other := first_files.setdefault(file.subject, file)).split != file.split
        ):
            raise InputError(
                f"the subject {file.subject} is in two splits ({other.name} and {file.name}); "
                f"move it into one, or {SUBJECT_HINT}"
            )
