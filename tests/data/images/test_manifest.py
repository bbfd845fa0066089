from pathlib import Path

import pytest
from image_inputs import count_images, get_item_splits, load_dataset, make_photo, save_image
from support import TINY_AUC, read_csv, run_training

from nstorm import InputError
from nstorm.runs.predict import Predictor

MANIFEST_DATASET = "model=resnet20 dataset=manifest dataset.path=study/labels.csv dataset.size=8"
HEADER = "file,label,patient"
ROWS = [f"scans/é{index}.png,{int(index < 20)},p{index // 2}" for index in range(40)]


@pytest.fixture(autouse=True)
def write_scans():
    for index in range(40):
        save_image(f"study/scans/é{index}.png", make_photo(index, side=12))


def load_manifest(text, overrides="", encoding="utf-8"):
    Path("study/labels.csv").write_text(text, encoding=encoding, newline="")
    return load_dataset(f"{MANIFEST_DATASET} {overrides}")


@pytest.mark.parametrize(
    ("header", "overrides"),
    [
        (HEADER, ""),
        (
            "Path,Sick,Ward",
            "dataset.image_column=path dataset.label_column=sick dataset.group_column=Ward",
        ),
    ],
)
def test_groups_are_never_divided(header, overrides):
    data = load_manifest("\n".join([header, *ROWS]), overrides)
    splits = get_item_splits(data)
    assert count_images(data) == [(28, 14), (4, 2), (8, 4)]
    for index in range(0, 40, 2):
        assert splits[f"scans/é{index}.png"] == splits[f"scans/é{index + 1}.png"]


@pytest.mark.parametrize(
    ("replacements", "encoding"),
    [
        ({"\n": "\r\n", "/": "\\"}, "utf-8-sig"),
        ({",": ";", ";1;": ";1,0;"}, "cp1252"),
        ({",": "\t"}, "utf-16"),
        ({"file": "Study of 2020, final\n\nfile", "\n": ",\n,,,\n"}, "utf-8"),
        ({",1,": ",1.00e+00,", ",0,": ",0.00e+00,"}, "utf-8"),
        ({",1,": ",TRUE,", ",0,": ",False,"}, "utf-8"),
        ({",1,": ', "Yes", ', ",0,": ", no ,"}, "utf-8"),
    ],
)
def test_spreadsheet_variants_give_the_same_data(replacements, encoding):
    text = "\n".join([HEADER, *ROWS])
    expected = load_manifest(text).checksum
    for old, new in replacements.items():
        text = text.replace(old, new)
    assert load_manifest(text, encoding=encoding).checksum == expected


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["image,label", *ROWS], "no column file.*image,label"),
        (["file,sick,patient", *ROWS], "0 columns named label.*file, patient, sick"),
        ([HEADER, *ROWS, "scans/absent.png,1,p0"], "line 42: there is no file"),
        ([HEADER, "scans/é0.png,NA,p0", *ROWS], "line 2: label is missing"),
        ([HEADER, "scans/é0.png,1", *ROWS], "line 2: patient is missing"),
        ([HEADER, "scans/é0.png,1,Doe,Jane", *ROWS], "line 2: more cells"),
        ([HEADER, *ROWS[:20]], "two classes"),
        ([HEADER, *(row.partition(",p")[0] + ",p" for row in ROWS)], "dataset.group_column"),
    ],
)
def test_invalid_manifest_is_refused(lines, message):
    with pytest.raises(InputError, match=message):
        load_manifest("\n".join(lines))


def test_manifest_trains_and_predicts():
    load_manifest("\n".join([HEADER, *ROWS]))
    (summary,) = run_training(f"{MANIFEST_DATASET} {TINY_AUC} trainer.steps=2")
    rows = read_csv(summary.path / "test_scores.csv")
    scores = Predictor(summary.path).scores([Path("study", row["item"]) for row in rows])
    assert list(scores) == pytest.approx([float(row["score"]) for row in rows], abs=1e-5)
