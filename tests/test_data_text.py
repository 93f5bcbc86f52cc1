"""Numbers and times written as text: read as what they are, refused by name, or left as labels."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gputree import DecisionTreeClassifier
from gputree.data import read_rows, read_table

nan = np.nan
AMOUNTS = [1234.5 + 137.25 * n for n in range(30)]
MOMENTS = pd.Series(pd.date_range("2023-11-03 09:15", periods=40, freq="221h"))


def written(form, amounts=AMOUNTS):
    return [form.format(amount) for amount in amounts]


def column(values):
    return pd.DataFrame({"x": values})


FORMS = """${:,.2f}|{:,.0f}|{:.1f}%|{:.0f}%|€{:.0f}|{:.2f} €|{:.0f}kg|({:,.2f})|-${:.2f}|USD {:.0f}|${:.1f}K
{:.0f} m²|{:.0f} sq ft|{:.1f} °C|{:.0f} km/h|{:.0f} people|R$ {:.2f}|{:.2f} zł|{:.2e}|$ {:,.2f} |${:.2f}/mo
${:.0f} per night|{:.1f} out of 5|{:.1f}/10|{:.1f} mg/dL|{:.0f} years old|PHP {:,.2f}|approx. {:.1f}|'{:.2f}
="{:.2f}"|{:.2f}*|<{:.1f}|{:.0f},-|-{:.0f}|\u2212{:.1f}|{0:.1f} ± {0:.0f}|${:.1f} million"""
MEASUREMENTS = [
    *map(written, FORMS.replace("\n", "|").split("|")),
    *(
        [text.translate(str.maketrans(",.", marks)) for text in written("{:,.2f}")]
        for marks in (".,", "\u202f,")
    ),
    written("${:,.2f}", AMOUNTS[:10]),
    written("{:,}", range(100, 1300, 100)),
    [*written("${:.2f}"), "Free", "call us", "TBD", "sold"],
    *([*written("{:.0f}"), mark] for mark in ["NA", "?", "", " n/a", "NULL", "unknown"]),
]


@pytest.mark.parametrize("texts", MEASUREMENTS, ids=lambda texts: texts[-1])
def test_measurements_are_refused(texts):
    with pytest.raises(ValueError, match=r"Column 'x' holds numbers written as text.*categorical_features"):
        read_table(column(texts))
    assert read_table(column(texts), ["x"])[0].n_categories == len(texts)
    assert read_table(column(pd.Categorical(texts)))[0].n_categories == len(texts)


CODES = """{:.0f}|{:06.0f}|A{:.0f}|SKU-{:.0f}|v1.{:.0f}|1.2.{:.0f}|10.0.0.{:.0f}|{:.0f} Main Street
Room {:.0f}|555-{:.0f}|{:.0f}B|E11.{:.0f}|#{:.0f}|+1415555{:.0f}|PC {:.0f}|Android {:.1f}
${0:,.0f} to ${0:,.2f}"""
LABELS = [
    *map(written, CODES.replace("\n", "|").split("|")),
    written("${:,.2f}", AMOUNTS[:9]),
    [*written("{:.0f}"), "12B"],
    [*written("{:06.0f}"), "NA"],
    [f"{row}{seat}" for row in range(1, 30) for seat in "ABCDEFGHJK"],
    [f"{age}-{age + 4}" for age in range(0, 90, 5)],
    [f"{year}-{(year + 1) % 100:02}" for year in range(1995, 2020)],
    ["2008-09", "2009-10", "2010-11"],
    [f"{year}/{year - 1999:02}" for year in range(2000, 2014)],
    [f"{hour:02}:00-{hour + 1:02}:00" for hour in range(24)],
    written("415.555.{:.0f}"),
    [*written("{}", range(300, 500)), *written("250.{}", range(20)), *written("V{}", range(20))],
    ["20240105", "20240106"],
    ["Jan", "Feb", "Mar"],
    ["2024-01-05", "never", "soon"],
]


@pytest.mark.parametrize("texts", LABELS, ids=lambda texts: texts[-1])
def test_codes_are_labels(texts):
    assert read_table(column(texts))[0].n_categories == len(texts)


def test_numerals_stand_in_for_numbers_at_predict():
    _, schema = read_table(column([1.0, 2.0]))
    assert_array_equal(read_rows(column(["1.5", " -2e3", "NA", None]), schema)[:, 0], [1.5, -2000, nan, nan])
    with pytest.raises(TypeError, match="Column 'x' holds text such as '1,234', but it held numbers"):
        read_rows(column(["1", "1,234"]), schema)


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        ("%Y-%m-%d", "date"),
        (" %Y-%m-%d ", "date"),
        ("%Y%m%d", "date"),
        ("%Y-%m", "date"),
        ("%G-W%V-%u", "date"),
        ("%Y-%m-%d %H:%M", "datetime"),
        ("%Y-%m-%dT%H:%M:%S.250", "datetime"),
        ("%Y-%m-%dT%H:%M:%SZ", "datetime"),
        ("%Y-%m-%dT%H:%M:%S-03:30", "datetime"),
        ("%Y-%m-%d %H:%M:%S +0200", "datetime"),
        ("%Y%m%dT%H%M%SZ", "datetime"),
        ("%H:%M:%S", "duration"),
    ],
)
def test_iso_text_gives_the_numbers_of_its_times(form, kind):
    texts = MOMENTS.dt.strftime(form).tolist()
    if kind == "duration":
        times = pd.to_timedelta(texts)
    else:
        times = pd.to_datetime(list(map(str.strip, texts)), format=form if "W" in form else "ISO8601")
    expected, real_schema = read_table(column(times))
    for library in pd.DataFrame, pl.DataFrame, pa.table:
        X = library({"x": [*texts, None, "", "NA"]})
        table, schema = read_table(X)
        assert schema.columns[0].kind == kind
        for values in table.values, read_rows(X, schema), read_rows(X, real_schema):
            assert_array_equal(values[:, 0], [*expected.values[:, 0], nan, nan, nan])
        assert_array_equal(read_rows(column(times), schema), expected.values)


def test_unseen_dates_fall_on_their_side(backend):
    days = pd.Series(pd.date_range("2024-01-01", periods=200))
    X, y = column(days.dt.strftime("%Y-%m-%d")), days > "2024-04-09"
    model = DecisionTreeClassifier(**backend).fit(X[::2], y[::2])
    assert model.tree_.node_count == 3
    assert model.score(X[1::2], y[1::2]) == 1


def test_dates_beside_their_text_are_dates():
    table, schema = read_table(column([date(1970, 1, 2), "1970-01-03", datetime(1970, 1, 1, 12), "", None]))
    assert schema.columns[0].kind == "datetime"
    assert_array_equal(table.values[:, 0] / 86_400e6, [1, 2, 0.5, nan, nan])


def test_dates_of_eight_digits_may_come_back_as_numbers():
    texts = MOMENTS.dt.strftime("%Y%m%d")
    table, schema = read_table(column(texts))
    for dtype in int, float:
        assert_array_equal(read_rows(column(texts.astype(dtype)), schema), table.values)
    with pytest.raises(TypeError, match="Column 'x' holds numbers such as '7', but it held dates"):
        read_rows(column([7]), schema)


OTHER_FORMS = """%d/%m/%Y|%m/%d/%y|%m/%d/%Y %I:%M %p|%d.%m.%Y|%d.%m.%y|%d-%m-%Y|%Y/%m/%d|%d %b %Y|%B %d, %Y
%d-%b-%y|%a, %d %b %Y %H:%M:%S GMT|%c|%b %Y|%m/%Y|%d%b%Y|%I:%M %p|%Y-%m-%d %H:%M:%S EST|%d März %Y
%Y-%m-%d_%H-%M-%S|%Y年%m月%d日|20%dQ1|%d days %H:%M:%S|%d-%b|%H:%M:%S-05:00"""


@pytest.mark.parametrize("form", OTHER_FORMS.replace("\n", "|").split("|"))
def test_other_forms_are_refused_with_the_fix(form):
    X = column(MOMENTS.dt.strftime(form))
    with pytest.raises(ValueError, match=r"Column 'x' holds dates or times written as text.*to_datetime"):
        read_table(X)
    assert read_table(X, ["x"])[0].n_categories == X["x"].nunique()


@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        (["03/04/2024"], ValueError, "'03/04/2024'.*to_datetime"),
        (["2024-03-04", "03/04/2024"], ValueError, "'03/04/2024'.*to_datetime"),
        (["2024-02-28", "2024-02-30"], ValueError, "does not exist.*2024-02-30"),
        ([*MOMENTS.dt.strftime("%Y-%m-%d"), "TBD"], ValueError, "beside 'TBD'. Mark"),
        (["2024-03-04T10:00Z", "2024-03-04T10:00"], TypeError, "with and without a time zone"),
        (["2024-03-04", "10:00"], TypeError, "'10:00' among dates"),
    ],
)
def test_faulty_dates_are_named(texts, error, message):
    with pytest.raises(error, match=f"Column 'x' .*{message}"):
        read_table(column(texts))


@pytest.mark.parametrize("trained", [[1.5], ["2024-03-04"], ["2024-03-04T10:00Z"], ["10:00"]])
def test_a_batch_of_only_marks_is_missing(trained):
    _, schema = read_table(column(trained))
    assert_array_equal(read_rows(column(["NA", "", None]), schema)[:, 0], [nan, nan, nan])


def test_another_form_at_predict_is_named():
    _, schema = read_table(column(["2024-03-04", "2024-03-05"]))
    with pytest.raises(TypeError, match="Column 'x' holds text such as '03/04/2024', but it held dates"):
        read_rows(column(["03/04/2024"]), schema)
