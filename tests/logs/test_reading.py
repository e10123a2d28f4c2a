"""Logs as spreadsheets and loggers save them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motorlearn.agents.logs.cells import numbers
from motorlearn.agents.logs.columns import Columns
from motorlearn.agents.logs.reading import read_logs

CLEAN = "time,q,u\n0,0.5,-1.25\n0.25,1,2e-1\n1.5,-1.125,1234.5\n"
TABLE = [[0, 0.5, -1.25], [0.25, 1, 0.2], [1.5, -1.125, 1234.5]]
COMMAS = CLEAN.replace(",", ";").replace(".", ",")


def read(source, **units):
    (log,) = read_logs(source, Columns("time", ("q",), ("u",), **units))
    return np.column_stack([log.time, log.angles, log.torques])


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "run.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def timed(*times, header="time"):
    rows = [f"{time};{q};{u}" for time, (_, q, u) in zip(times, TABLE, strict=True)]
    return "\n".join([f"{header};q;u", *rows])


VARIANTS = {
    "clean": CLEAN,
    "decimal commas": COMMAS,
    "thousands": COMMAS.replace("1234", "1.234"),
    "quoted decimal commas": '"' + COMMAS.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": ("Prüfstand für das Pendel\n" + COMMAS).replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": 'Run 3, "time" of day, with u\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "comments": "# " + CLEAN + "# the end\n",
    "letter case": CLEAN.replace("time,q,u", " Time ,Q,U"),
    "other columns": "".join(f"note,{line},\n" for line in CLEAN.splitlines()),
    "minus signs": CLEAN.replace(",-", ",−"),
    "row of units": CLEAN.replace("u\n", "u\ns,rad,N m\n"),
    "row of no units": CLEAN.replace("u\n", "u\n-,,-\n"),
    "time in minutes": timed(0, 0.25 / 60, 1.5 / 60, header="time [minutes]"),
    "milliseconds": timed(1000, 1250, 2500, header="Time [ms]"),
    "days": timed(*(45_352.5 + s / 86_400 for s in (0, 0.25, 1.5)), header="time (days)"),
    "epoch": timed(1700000000.1, 1700000000.35, 1700000001.6),
    "clock": timed("09:59:59.9", "10:00:00.15", "10:00:01.4"),
    "midnight": timed("23:59:59,9", "0:00:00,15", "0:00:01,4"),
    "noon": timed("12:59:59.9 PM", "1:00:00.15 PM", "1:00:01.4 PM"),
    "minutes": timed("59:59.9", "00:00.15", "00:01.4"),
    "dates": timed("01/02/2024 23:59:59.9", "02/02/2024 00:00:00.15", "02/02/2024 00:00:01.4"),
    "summer time": timed(
        "2024-10-27T02:59:59.9+02:00", "2024-10-27T02:00:00.15+01:00", "2024-10-27T01:00:01.4Z"
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_saved_log_reads_as_a_clean_one(saved, name):
    np.testing.assert_array_equal(read(saved(VARIANTS[name])), TABLE)


def test_a_long_file_of_numbers_keeps_its_unicode_minus_signs(saved):
    table = np.column_stack(
        [np.arange(1000), np.random.default_rng(0).normal(size=(1000, 2))]
    ).round(5)
    text = pd.DataFrame(table, columns=["time", "q", "u"]).to_csv(index=False)
    np.testing.assert_array_equal(read(saved(text.replace(",-", ",−"))), table)


@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ","), ("\t", "."), (" ", ".")])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("450|0:5|1", None),
        ('450|"0:5"|1', None),
        ("\n# 1|2|3\n450|0:5|1", None),
        ("450|nan|1", "row 452: the column 'q' holds 'nan'"),
        ("450|1_0|1", "row 452: the column 'q' holds '1_0'"),
        ("450|0:5|1|7", "row 452: it has more cells"),
        ("3|0:5|1", "row 452: time runs backwards"),
    ],
)
def test_a_late_row_is_read_as_closely_as_an_early_one(saved, delimiter, mark, line, message):
    lines = ["time|q|u", *(line if k == 450 else f"{k}|0:5|1" for k in range(600))]
    path = saved("\n".join(lines).replace("|", delimiter).replace(":", mark))
    if message is None:
        np.testing.assert_array_equal(read(path), [[k, 0.5, 1] for k in range(600)])
    else:
        with pytest.raises(ValueError, match=message):
            read(path)


def test_units_come_from_the_header_unless_given(saved):
    path = saved(CLEAN.replace("q", "q (°)").encode("cp1252"))
    np.testing.assert_allclose(read(path)[:, 1], np.radians([0.5, 1, -1.125]))
    np.testing.assert_allclose(read(path, angle_unit="rad", time_unit="ms")[1, :2], [0.00025, 1])


def test_turns_are_not_taken_for_radians(saved):
    angles = read(saved(CLEAN.replace("q", "q [turns]")))[:, 1]
    np.testing.assert_allclose(angles, [np.pi, 2 * np.pi, -2.25 * np.pi])


def test_tables_read_as_files_do():
    frame = pd.DataFrame(TABLE, columns=["Time", "q", "u"])
    dated = frame.assign(Time=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["Time"], "s"))
    for table in (frame, frame.to_dict("list"), dated):
        np.testing.assert_array_equal(read(table), TABLE)
    with pytest.raises(ValueError, match=r"Table 1, row 1: the column 'q' is empty"):
        read(frame.assign(q=[0, np.nan, 0]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\n" + CLEAN.replace("q", "angle"), "row 2: there is no column 'q'.*time, angle, u"),
        (CLEAN.replace("u\n", "u,q\n"), "row 1: there is more than one column 'q'"),
        (CLEAN.replace("\n", "\n\n").replace(",1,", ",ERR,"), "row 5: the column 'q' holds 'ERR'"),
        (CLEAN.replace("0.25", "#N/A"), "row 3: the column 'time' holds '#N/A'"),
        (CLEAN.replace(",1,", ",NaN,"), "row 3: the column 'q' holds 'NaN'"),
        (CLEAN.replace(",1,", ",1_0,"), "row 3: the column 'q' holds '1_0'"),
        (CLEAN.replace(",1,", ",,"), "row 3: the column 'q' is empty"),
        (CLEAN.replace("1.5,", "0.1,"), "row 4: time runs backwards, by 0.15 s"),
        (timed("10:00:01", "10:00:02", "9:00:00"), "row 4: time runs backwards"),
        (timed("10:00:01", "soon", "10:00:03"), "row 3: the column 'time' holds 'soon'"),
        (CLEAN.replace(".", ","), "row 2: it has more cells"),
        (CLEAN + "2.0,0.", "row 5: the column 'u' is empty"),
        (COMMAS.replace("1234,5", "1.234"), "row 4: .*'1.234'.*decimal mark"),
        (CLEAN.replace(",1,", ',"1,'), "a quotation that never ends"),
        ("time,q,u\n", "0 rows of data"),
        ("", "is a header or data"),
        (bytes(range(256)) * 4, "not a text file"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_fault_is_named_with_its_file_and_row(saved, content, message):
    with pytest.raises(ValueError, match=f"run.csv.*{message}"):
        read(saved(content))


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(".,")
)
def test_numbers_are_read_exactly(values, mark):
    cells = pd.Series([repr(value).replace(".", mark) for value in values])
    assert numbers(cells, set()).tolist() == values
