"""The options that control the content of a report. ``conf/report.yaml`` documents each one."""

from pydantic import Field

from nstorm.config.settings import Positive, Settings


class SummaryOptions(Settings):
    """The layout of the summary table, which is the ``table`` section of the config."""

    rows: list[str] = Field(min_length=1)
    columns: list[str] = Field(min_length=1)
    metric: str | None
    experiment: str | None


class ReportOptions(Settings):
    """Display names, the summary table's layout, and the references of the comparison tables."""

    names: dict[str, str]
    table: SummaryOptions
    baseline: str | None
    target_gap: Positive | None
