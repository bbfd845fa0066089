"""Results may change only together with the ``revision`` of a method, task, dataset or model."""

import pytest
from golden_cases import get_revisions, list_cases, read_records
from support import make_job

CASES = list_cases()
RECORDS = read_records()
UPDATE_COMMAND = "python tests/golden_cases.py"


@pytest.mark.parametrize("name", CASES)
def test_values_match_recorded_revision(name):
    case = CASES[name]
    job = make_job(case.overrides)
    revisions = get_revisions(case, job)
    assert name in RECORDS and RECORDS[name]["revisions"] == revisions, (
        f"{name} has no golden values at revisions {revisions}. Run `{UPDATE_COMMAND}`."
    )
    actual_values = case.compute_values(job)
    for key, expected in RECORDS[name]["values"].items():
        if isinstance(expected, list):
            expected = pytest.approx(expected, abs=case.tolerance * abs(expected[0]))
        assert actual_values[key] == expected, (
            f"{key} changed for `{case.overrides}` at revisions {revisions}, so finished runs "
            "would be reused although their results differ. If the change is intended, increment "
            f"`revision` in the class that changed and run `{UPDATE_COMMAND}`. If only a default "
            "in conf/ changed, add its previous value to the case's overrides instead."
        )
