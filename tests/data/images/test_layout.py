import pytest
from hypothesis import given
from hypothesis import strategies as st

from nstorm import InputError
from nstorm.data.images.labels import LabelledFile
from nstorm.data.images.layout import parse_layout

SPLIT_SPELLINGS = [
    {"train": "train", "val": "val", "test": "test"},
    {"train": "training_set", "test": "test_set"},
    {"train": "Training Data", "val": "Validation Data"},
    {"train": "seg_train", "test": "seg_test"},
    {"train": "TrainImages", "val": "valid", "test": "holdout"},
    {"train": "train2017", "val": "val2017"},
    {"train": "1_train", "val": "2_eval", "test": "3_test"},
    {"train": "train", "test": "eval"},
    {None: ""},
]
CLASS_PAIRS = [("ok", "Défaut"), ("0", "1"), ("test_negative", "test_positive"), ("car", "bus")]


def parse_directories(text, positive=(), group_depth=1):
    """Parse a tree with one file in each directory of ``text``, and three more in each ``ok``."""
    names = [
        f"{directory}/{index}.png"
        for directory in text.split()
        for index in range(4 if "ok" in directory.split("/") else 1)
    ]
    return parse_layout(names, set(positive), group_depth)


@given(
    split_names=st.sampled_from(SPLIT_SPELLINGS),
    class_names=st.sampled_from(CLASS_PAIRS),
    is_class_first=st.booleans(),
    has_subjects=st.booleans(),
    wrapper=st.sampled_from(["", "images"]),
    names_positive=st.booleans(),
)
def test_generated_layouts_are_recovered(
    split_names, class_names, is_class_first, has_subjects, wrapper, names_positive
):
    expected = []
    for split, split_name in split_names.items():
        for class_name, count in zip(class_names, (8, 3), strict=True):
            for _ in range(count):
                subject = f"patient{len(expected)}" if has_subjects else None
                levels = [class_name, split_name] if is_class_first else [split_name, class_name]
                name = "/".join(filter(None, [*levels, wrapper, subject, f"{len(expected)}.png"]))
                expected.append(LabelledFile(name, class_name.lower(), split, subject))
    positive = {class_names[1].lower()}
    names = [file.name for file in expected]
    assert parse_layout(names, positive if names_positive else set(), 1) == (expected, positive)


@given(
    st.lists(
        st.lists(st.sampled_from(["train", "test", "val_set", "a", "b", "c", "1"]), max_size=4),
        max_size=12,
    ),
    st.sets(st.sampled_from(["a", "b"]), max_size=1),
)
def test_any_tree_is_refused_or_consistent(paths, positive):
    names = ["/".join([*path, f"{index}.png"]) for index, path in enumerate(paths)]
    try:
        files, positive = parse_layout(names, positive, 1)
    except InputError:
        return
    assert positive and positive < {file.class_name for file in files}
    assert all(file.class_name in file.name.split("/") for file in files)
    assert len({file.split is None for file in files}) == 1
    subject_splits = {(file.subject, file.split) for file in files if file.subject}
    assert len(subject_splits) == len(dict(subject_splits))


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ("siteA/ok siteA/bad siteB/ok siteB/bad", "sitea, siteb or.* bad, ok.*dataset.positive"),
        ("siteA/ok siteA/bad siteB/good siteB/poor", "classes could be"),
        (" ".join(f"{site}/{digit}" for site in "ab" for digit in range(10)), "classes could be"),
        (" ".join(f"s{i % 2}/p{i}/{c}" for i in range(8) for c in ("ok", "bad")), "bad, ok"),
        ("train/ok train/defect val/ok val/defects", "defects, which the training split lacks"),
        ("train/ok train/bad test/ok test/bad test/unknown", "test/unknown/0.png"),
        ("train/ok train/bad tset/ok tset/bad", "tset/.* none of the split directories"),
        ("val/ok val/bad test/ok test/bad", "none for training"),
        ("ok bad test/ok test/bad", "none for training"),
        ("train test", "two classes in each split directory"),
        ("train_ok train_bad test_ok test_bad", "two classes in each split directory"),
        ("ok", "found ok"),
        ("a b", "set dataset.positive"),
    ],
)
def test_ambiguous_or_inconsistent_tree_is_refused(directories, message):
    with pytest.raises(InputError, match=message):
        parse_directories(directories)


def test_subject_in_two_given_splits_is_refused_unless_ungrouped():
    directories = "train/ok train/bad/dent train/bad/hole test/ok test/bad/dent"
    with pytest.raises(InputError, match=r"subject dent is in two splits.*group_depth=0"):
        parse_directories(directories, ["bad"])
    assert len(parse_directories(directories, ["bad"], group_depth=0)[0]) == 11


def test_positive_selects_class_level_and_other_levels_are_subjects():
    directories = "siteA/bad/p1 siteA/good/p2 siteB/bad/p3 siteB/good/p4"
    for group_depth, subject in [(0, None), (1, "sitea"), (2, "sitea/p1")]:
        files, _ = parse_directories(directories, ["bad"], group_depth)
        assert files[0] == LabelledFile("siteA/bad/p1/0.png", "bad", None, subject)


def test_train_without_sub_directories_is_a_class():
    assert parse_directories("ok train")[1] == {"train"}


def test_unlabelled_directories_are_left_out():
    files, _ = parse_directories("train/train/ok train/train/bad test/test predict")
    assert [file.split for file in files] == ["train"] * 5


def test_class_that_only_test_split_has_may_be_named_positive():
    files, _ = parse_directories("train/ok train/dent test/ok test/hole", ["dent", "hole"])
    assert files[-1].class_name == "hole"
