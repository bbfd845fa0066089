import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ROOT, make_job, read_csv, run_steps, run_training

from nstorm import InputError
from nstorm.data.returns import datasets, source
from nstorm.data.returns.cells import parse_number
from nstorm.data.returns.table import read_returns

VALUES = np.random.default_rng(0).normal(0, 1.5, (30, 3)).round(2)
DAYS = pd.bdate_range("2019-12-20", periods=30, name="Date")
NAMES = ("Café", "B 2", "=C")
FRAME = pd.DataFrame(VALUES, DAYS, NAMES)
PRICES = 12 * (1 + FRAME / 100).cumprod()
FRENCH = ROOT.parent / "shared/data/french"
property_settings = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def format_lines(separator=",", date_format="%Y-%m-%d", format_cell="{:.2f}".format):
    rows = [["Date", *NAMES]] + [
        [f"{day:{date_format}}", *map(format_cell, values)]
        for day, values in zip(DAYS, VALUES, strict=True)
    ]
    first = 0 if date_format else 1
    return [
        separator.join(f'"{cell}"' if separator in cell else cell for cell in row[first:])
        for row in rows
    ]


HEADER, *ROWS = format_lines()


def write_table(content, encoding="utf-8"):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv()
    elif isinstance(content, list):
        content = "\n".join(content)
    Path("table.csv").write_bytes(content.encode(encoding))
    return Path("table.csv")


def read_table(content, encoding="utf-8", **options):
    return read_returns(write_table(content, encoding), **options)


def assert_clean(result, names=NAMES):
    assert result.assets == names
    np.testing.assert_array_equal(result.percent, VALUES)


@property_settings
@given(
    separator=st.sampled_from(",;\t| "),
    date_format=st.sampled_from(
        ["", "%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%b %d, %Y"]
    )
    | st.sampled_from(["%Y-%m-%d %H:%M", "%Y年%m月%d日", "%A, %B %d, %Y", "%d%b%Y"]),
    format_cell=st.sampled_from(
        [
            "{:.2f}".format,
            "{:+.2f}%".format,
            lambda value: f"{value:.2f}".replace(".", ","),
            lambda value: f"{value:.3f} %".replace(".", ","),
            lambda value: repr(float(value / 100)),
            lambda value: f"{value / 100:.2E}",
            lambda value: f"({-value})" if value < 0 else str(value),
            lambda value: str(value).replace("-", "−"),
        ]
    ),
    preamble=st.sampled_from(
        [[], ["Returns, daily", ""], ["2024-05-01", "Exported"], ["sep=;"], ["2024", "Fund"]]
    ),
    footer=st.sampled_from([[], ["", "Source: own"]]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    is_reversed=st.booleans(),
)
def test_file_format_does_not_change_result(
    separator, date_format, format_cell, preamble, footer, line_end, encoding, is_reversed
):
    header, *rows = format_lines(separator, date_format, format_cell)
    if is_reversed and date_format:
        rows.reverse()
    assert_clean(read_table(line_end.join([*preamble, header, *rows, *footer]), encoding))


@property_settings
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 700), st.text(',;"\n\t -.%09eNA\0', max_size=4)), max_size=6
    ),
    length=st.integers(0, 800),
    prices=st.sampled_from([None, True]),
)
def test_corrupt_file_gives_finite_values_or_input_error(edits, length, prices):
    text = PRICES.round(2).to_csv() if prices else FRAME.to_csv()
    for index, insertion in edits:
        text = text[:index] + insertion + text[index + 1 :]
    try:
        result = read_table(text[:length], prices=prices)
    except InputError as error:
        assert "table.csv" in str(error)
    else:
        assert np.isfinite(result.percent).all()
        assert result.percent.shape[1] == len(result.assets)


METADATA_COLUMNS = {
    "weekday": DAYS.day_of_week + 1,
    "year": DAYS.year,
    "month": DAYS.month.astype(float),
    "restarting_index": np.arange(30) % 7,
    "volume": np.random.default_rng(1).integers(1, 10**6, 30),
    "index_level": 300 * PRICES["Café"],
    "day_name": DAYS.day_name(),
}


@property_settings
@given(
    kinds=st.lists(st.sampled_from(list(METADATA_COLUMNS)), min_size=1, max_size=3),
    names=st.permutations(["Index", "DAY", "Year", "Price", "AAA", "7203"]),
    position=st.integers(0, 3),
    has_dates=st.booleans(),
)
def test_columns_are_judged_by_values(kinds, names, position, has_dates):
    frame = FRAME.set_axis(names[:3], axis=1)
    for kind, name in zip(kinds, names[3:], strict=False):
        frame.insert(position, name, METADATA_COLUMNS[kind])
    assert_clean(read_table(frame.to_csv(index=has_dates)), tuple(names[:3]))


@pytest.mark.parametrize("missing", ["-99.99", "-999", "", "NA", "#N/A", "#DIV/0!", "nan", "-"])
def test_rows_with_missing_values_are_dropped_and_counted(missing):
    result = read_table([HEADER, *ROWS[:2], f"{DAYS[2].date()},1.0,{missing},2.0", *ROWS[3:]])
    np.testing.assert_array_equal(result.percent, np.delete(VALUES, 2, 0))
    assert "dropped 1 rows" in result.note


TWO_LEVELS = pd.concat({"Close": FRAME}, axis=1, names=["Price", "Ticker"])
MONTHS = pd.period_range("2010-01", periods=30, freq="M")
YEAR_MONTH = FRAME.set_index([MONTHS.year, MONTHS.month]).rename_axis(["Yr", "Mon"])
LAYOUTS = {
    "total_row": [HEADER, *ROWS, "Average,0.1,0.2,0.3"],
    "summary_table": [HEADER, *ROWS, "", "Statistics", HEADER, "Mean,0.1,0.2,0.3"],
    "second_table": [HEADER, *ROWS, "", "Equal weighted", HEADER, *ROWS[:5]],
    "units_row": [HEADER, ",%,%,%", *ROWS],
    "currency_row": [HEADER, "Currency,USD,USD,CHF", *ROWS],
    "sector_row": [HEADER, "Sector,Tech,Software,Food", *ROWS],
    "sector_row_first": ["Sector,Tech,Software,Food", HEADER, *ROWS],
    "fee_row": [HEADER, "Fee,0.1,0.2,0.3", *ROWS],
    "metadata_rows": ["From,2019-12-20,2020-01-30", "Rows,30,3", "Version,1.5,2.5", HEADER, *ROWS],
    "ticker_first_header": TWO_LEVELS.swaplevel(axis=1),
    "ticker_second_header": TWO_LEVELS,
    "holiday_row": [HEADER, *ROWS[:14], "Holiday,closed,closed,closed", *ROWS[14:]],
    "holiday_after_first_row": [HEADER, ROWS[0], "Holiday,closed,closed,closed", *ROWS[1:]],
    "repeated_header": [HEADER, *ROWS[:9], HEADER, *ROWS[9:], ",,,"],
    "titled_sections": ["Year 2019", HEADER, *ROWS[:8], "", "Year 2020", HEADER, *ROWS[8:]],
    "row_index": FRAME.reset_index(),
    "restarting_index": FRAME.set_axis(np.arange(30) % 15),
    "year_month_columns": YEAR_MONTH,
    "year_month_newest_first": YEAR_MONTH[::-1],
    "year_month_with_total": YEAR_MONTH.to_csv() + "Mean,,0.1,0.2,0.3",
    "quarters": FRAME.set_axis(pd.period_range("2010Q1", periods=30, freq="Q"))[::-1],
    "decimal_years": FRAME.set_axis(2010 + np.arange(30) / 12)[::-1],
    "trailing_separator": [f"{line}," for line in (HEADER, *ROWS)],
    "unsorted_rows": [HEADER, *ROWS[9:], *ROWS[:9]],
    "mixed_date_formats": [HEADER, *ROWS[:20], *format_lines(date_format="%m/%d/%Y")[21:]],
    "multiline_remark": FRAME.assign(Remark=["first\nsecond"] + [""] * 29),
    "leading_remark_column": FRAME.set_axis(["first"] + [""] * 29),
    "ragged_remark": [f"{HEADER},Remark", *ROWS[:-1], f"{ROWS[-1]},estimate"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_clean_result(layout):
    assert_clean(read_table(LAYOUTS[layout]))


@pytest.mark.parametrize("has_dates", [True, False])
@pytest.mark.parametrize(
    "names",
    [
        ("7203", "6758", "9984"),
        ("0", "1", "2"),
        ("NA", "0700", "X"),
        ("5", "700", "BP"),
        ("7203.0", "6758.0", "9984.0"),
    ],
)
def test_numeric_tickers_are_names(names, has_dates):
    assert_clean(read_table(FRAME.set_axis(names, axis=1).to_csv(index=has_dates)), names)


def test_unnamed_columns_get_default_names():
    assert_clean(read_table(ROWS), ("asset_1", "asset_2", "asset_3"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["Café", "Müller €", "Ørsted", "€ñ", "£ – ½ fund"])
def test_encoding_preserves_names(name, encoding):
    text = FRAME.rename(columns={"Café": name}).to_csv(sep=";", decimal=",")
    assert_clean(read_table(text, encoding), (name, *NAMES[1:]))


INVALID_TABLES = {
    "line 32: 'oops' under B 2": [HEADER, *ROWS, "2021-01-01,1.0,oops,2.0"],
    "line 32 has 5 cells": [HEADER, *ROWS, "2021-01-01,1.0,2.0,3.0,4.0"],
    "lines 5 and 32 have the same date": [HEADER, *ROWS, ROWS[3]],
    "line 32: '2020-02-30' is not a date": [HEADER, *ROWS, "2020-02-30,1.0,2.0,3.0"],
    "line 2: .* marked with %.*dataset.units": [HEADER, *ROWS, "2021-01-01,1.0,2%,3.0"],
    "line 32: .* not a possible return": [HEADER, *ROWS, "2021-01-01,1.0,-250,3.0"],
    "line 16 is either a remark or": [HEADER, *ROWS[:14], "Holiday,no,data,today", *ROWS[14:]],
    "day-first or month-first": ["03/01/2020,1.5", "01/02/2020,-1.5", "02/01/2020,2.5"],
    "Café looks like prices.*dataset.prices=true": PRICES,
    "Open looks like prices.*dataset.prices.*dataset.columns": pd.DataFrame(
        {"Open": PRICES["Café"], "Close": PRICES["Café"], "Volume": 2000, "Dividends": 0.0}
    ),
    "Price looks like prices": FRAME.assign(Price=PRICES["Café"]),
    "Penny looks like prices": FRAME.assign(Penny=PRICES["Café"] / 30),
    "Cumulative looks like prices": FRAME.assign(Cumulative=np.linspace(-2.5, 20, 30)),
    "Signal holds whole numbers.*dataset.columns": FRAME.assign(Signal=np.sign(VALUES[:, 0])),
    "Dividend holds whole numbers": FRAME.assign(Dividend=0.0),
    "Other is .* times smaller": FRAME.assign(Other=VALUES[:, 0] / 100),
    "decimal commas": [line.replace(".", ",") for line in (HEADER, *ROWS)],
    "missing under Late": FRAME.assign(Late=-99.99),
    "two columns are named 'A'": FRAME.set_axis(list("AAB"), axis=1),
    "columns are dates": ["Asset,20200101,20200102", "A,0.5,-1.2", "B,0.1,0.3"],
    "its columns are dates": ["Asset,2019,2020,2021", "A,0.5,-1.2,1.1", "B,0.1,0.3,-0.2"],
    "a row for each date": pd.DataFrame(
        VALUES[:24, 0].reshape(2, 12), None, MONTHS[:12].strftime("%b")
    ),
    "no rows": [],
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_invalid_table_error_names_cause(message):
    with pytest.raises(InputError, match=message):
        read_table(INVALID_TABLES[message])


def test_risk_free_rate_is_an_asset():
    assert read_table(FRAME.assign(RF=np.linspace(0.01, 0.02, 30))).assets == (*NAMES, "RF")
    deposit = FRAME.assign(Deposit=0.45)
    assert read_table(deposit, prices=False).assets == (*NAMES, "Deposit")


def test_columns_setting_selects_assets():
    frame = FRAME.assign(Price=PRICES["Café"], Signal=-1, Late=np.nan)
    assert_clean(read_table(frame, columns=NAMES))
    assert read_table(frame, columns=("=C", "Signal")).assets == ("=C", "Signal")
    with pytest.raises(InputError, match=r"dataset\.columns: 'D' is not among the columns Café"):
        read_table(frame, columns=("D",))
    with pytest.raises(InputError, match=r"dataset\.prices=true"):
        read_table(frame, columns=("Price",))


@pytest.mark.parametrize(
    "content",
    [
        PRICES,
        PRICES[::-1],
        PRICES.reset_index(),
        PRICES.to_csv(index=False),
        (PRICES * 1e5).round(),
        (PRICES * 85).map("${:,.4f}".format),
        (PRICES * 85).map(lambda price: f"{price:_.4f} €".replace(".", ",").replace("_", ".")),
    ],
    ids=["plain", "newest_first", "row_index", "undated", "integers", "dollars", "euros"],
)
def test_prices_are_converted_to_returns(content):
    result = read_table(content, prices=True)
    assert result.assets == NAMES
    np.testing.assert_allclose(result.percent, VALUES[1:], atol=2e-4)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        PRICES.set_axis(["Open", "High", "Close"], axis=1),
        *(PRICES.assign(Other=METADATA_COLUMNS[kind]) for kind in ("weekday", "year", "volume")),
    ],
    ids=["returns", "quotes", "weekday", "year", "volume"],
)
def test_prices_setting_rejects_other_columns(frame):
    with pytest.raises(InputError, match=r"dataset\.columns"):
        read_table(frame, prices=True)


def create_random_frame(frequency, mean, deviation, decimals):
    values = np.random.default_rng(0).normal(mean, deviation, (60, 3)).round(decimals)
    return pd.DataFrame(values, pd.date_range("1960", periods=60, freq=frequency), list("ABC"))


@pytest.mark.parametrize(
    ("frequency", "mean", "deviation", "factor"),
    [("YE", 0.1, 0.2, 100), ("ME", 0.01, 0.15, 100), ("B", 0, 0.02, 100), ("B", 0, 0.25, 1)],
)
def test_units_are_inferred_from_frequency(frequency, mean, deviation, factor):
    frame = create_random_frame(frequency, mean, deviation, 4)
    result = read_table(frame)
    assert result.has_certain_units
    np.testing.assert_allclose(result.percent, factor * frame)


@pytest.mark.parametrize(
    "content",
    [
        create_random_frame("B", 0.01, 0.08, 3),
        create_random_frame("B", 0, 0.03, 2),
        create_random_frame("B", 0.012, 0.015, 4),
        create_random_frame("YE", 0.1, 0.2, 4).to_csv(index=False),
    ],
    ids=["bonds", "coarse", "money_market", "undated"],
)
def test_ambiguous_units_are_rejected_where_weights_depend_on_them(content):
    overrides = f"task=portfolio dataset=returns dataset.path={write_table(content)}"
    with pytest.raises(InputError, match=r"dataset\.units=percent.*dataset\.units=fraction"):
        run_steps(f"{overrides} task.periods=4", 0)
    run_steps(f"{overrides} task.periods=4 dataset.units=percent", 0)
    percent, fraction = (
        run_steps(f"{overrides} dataset.units={units}", 5)[1].x for units in ("percent", "fraction")
    )
    np.testing.assert_allclose(percent, fraction, atol=1e-10)
    np.testing.assert_allclose(run_steps(overrides, 5)[1].x, percent, atol=1e-10)


def write_workbook(**sheets):
    with pd.ExcelWriter("table.xlsx") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, startrow=2, startcol=1)
    return Path("table.xlsx")


def test_workbook_reads_only_sheet_with_numbers():
    tickers = FRAME.set_axis([7203, 6758, 9984], axis=1)
    path = write_workbook(About=pd.DataFrame({"Source": ["own"]}), Data=tickers)
    assert_clean(read_returns(path), ("7203", "6758", "9984"))


def test_workbook_with_two_tables_needs_sheet_setting():
    path = write_workbook(Prices=PRICES, Returns=FRAME.add_prefix("_"))
    for sheet in (None, "Other"):
        with pytest.raises(InputError, match=r"dataset\.sheet") as error:
            read_returns(path, sheet=sheet)
        assert "['Prices', 'Returns']" in str(error.value)
    assert_clean(read_returns(path, sheet="Returns"), ("_Café", "_B 2", "_=C"))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a readable workbook"):
        read_returns(path)


def test_size_limit_applies_to_uncompressed_content(monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 1 << 20)
    with zipfile.ZipFile("table.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", "0" * (2 << 20))
    with pytest.raises(InputError, match="2 MiB, and the limit is 1 MiB"):
        read_returns(Path("table.zip"))


def test_large_table_is_not_parsed_cell_by_cell():
    values = np.random.default_rng(0).normal(0, 1, (2000, 10)).round(6)
    parse_number.cache_clear()
    result = read_table(pd.DataFrame(values, pd.date_range("2000", periods=2000)))
    np.testing.assert_array_equal(result.percent, values)
    assert parse_number.cache_info().misses < values.size / 5


def test_equivalent_files_give_same_run():
    FRAME.to_csv("percent.csv")
    (FRAME / 100).assign(Signal=-1).to_csv("fraction.csv")
    summaries = [
        run_training(f"task=portfolio task.periods=2 trainer.steps=20 dataset=returns {options}")[0]
        for options in (
            "dataset.path=percent.csv",
            "dataset.path=fraction.csv dataset.prices=false dataset.columns=['Café','=C']",
            "dataset.path=percent.csv dataset.columns=['Café','=C']",
        )
    ]
    assert summaries[0].path != summaries[1].path == summaries[2].path
    rows = read_csv(summaries[0].path / "solution.csv")
    assert [row["asset"] for row in rows] == ["Café", "B 2", "'=C"]


def test_french_dataset_downloads_without_synthetic_fallback(server, monkeypatch):
    directory, url = server
    monkeypatch.setattr(datasets, "FRENCH_LIBRARY_URL", url)
    dataset = make_job("task=portfolio dataset.region=global").dataset
    with pytest.raises(InputError, match=r"by hand.*dataset=synthetic"):
        dataset.load(Path("data"))
    lines = ["A preamble.", "", *format_lines(date_format="%Y%m%d")]
    with zipfile.ZipFile(directory / "Developed_25_Portfolios_ME_BE-ME_daily_CSV.zip", "w") as file:
        file.writestr("table.CSV", "\r\n".join(lines))
    assert_clean(dataset.load(Path("data")))
    assert not dataset.needs_download(Path("data"))


@pytest.mark.skipif(not FRENCH.is_dir(), reason="needs the French library's files")
@pytest.mark.parametrize(
    ("name", "shape", "checksum"),
    [
        ("49_Industry_Portfolios.CSV", (558, 49), "ad1b0647fc0c7dcd"),
        ("Developed_25_Portfolios_ME_Prior_12_2.csv", (347, 25), "6bcaa2dd7fcb1e53"),
        ("Europe_25_Portfolios_ME_BE-ME_Daily.csv", (9154, 25), "aaca22587bcf17a5"),
        ("Europe_ME.txt", (7240, 25), "9e6c48b57b341f3a"),
        ("F-F_Research_Data_Factors.txt", (1115, 4), "014134cb949d8c72"),
        ("Global_ME.txt", (7240, 25), "7ee12eaa62925f77"),
        ("Japan_ME.txt", (7240, 25), "ca5a4254ad61ad8e"),
        ("North_America_ME.txt", (7240, 25), "b9d3d5b159dbba35"),
    ],
)
def test_french_files_keep_checksum_of_first_release(name, shape, checksum):
    data = datasets.Table(name="returns", path=FRENCH / name, units="auto").load(Path("data"))
    assert (data.percent.shape, data.checksum) == (shape, checksum)
