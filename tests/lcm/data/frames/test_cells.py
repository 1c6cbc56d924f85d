from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from lcm.data.frames.options import TableOptions
from lcm.data.frames.table import read_frame
from lcm.errors import InputError


def read(cells, **options):
    return (
        read_frame(pa.table({"v": cells, "w": [0.5] * len(cells)}), TableOptions(**options)).attributes["v"].to_pylist()
    )


def moment(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (['"1.5"', "'2", '="3"', "-"], [1.5, 2, 3, None]),
        (["12kg", "1.5 kg", "NA"], [12, 1.5, None]),
        (["9.8 m/s²", "−1m/s²"], [9.8, -1]),
        (["12%", "7.5 %"], [12, 7.5]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
        (["1.200,5 €", "3 €"], [1200.5, 3]),
        (["USD 12.5", "USD 3"], [12.5, 3]),
        ([Decimal("1.25"), None], [1.25, None]),
        (
            ["2024-02-01T06:17:12Z", "2024-02-01 07:17:12.5+01:00"],
            [moment(2024, 2, 1, 6, 17, 12) + s for s in (0, 0.5)],
        ),
        (["1/31/2024 12:05 AM", "2/1/2024 1:00 PM"], [moment(2024, 1, 31, 0, 5), moment(2024, 2, 1, 13)]),
        (["31/01/2024", "01/02/2024"], [moment(2024, 1, 31), moment(2024, 2, 1)]),
        (["01.02.2024", "3-Mar-24", "May 4, 2024"], [moment(2024, 2, 1), moment(2024, 3, 3), moment(2024, 5, 4)]),
        ([date(2024, 2, 1)], [moment(2024, 2, 1)]),
        (pa.array([datetime(2024, 2, 1, tzinfo=UTC)], pa.timestamp("ns", "Asia/Tokyo")), [moment(2024, 2, 1)]),
        (["1:02:03", "2 days 00:00:01", "-1 days +23:00:00"], [3723, 172801, -3600]),
        (["1h 30min", "PT45S", "2 days"], [5400, 45, 172800]),
        (["1:23.5", "0:59.25"], [83.5, 59.25]),
        ([timedelta(minutes=1.5)], [90]),
        ([time(1, 0, 1)], [3601]),
        (["1st", "1st"], ["1st", "1st"]),
        (["2a", "2b", "3a"], ["2a", "2b", "3a"]),
        (["TRUE", "False"], ["true", "false"]),
        ([b"red", b"Red", b"red"], ["red"] * 3),
    ],
    ids=str,
)
def test_cells_give_their_values(cells, values):
    assert read(cells) == values


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["12kg", "13kg", "900g"], "row 3, column 'v': '900g' has another unit"),
        (["3kN", "900N"], "another unit"),
        (["$3", "€4"], "another unit"),
        (["12%", "13%", "0.5"], "row 3.*another unit"),
        (["12kg", "13kg", "heavy"], "row 3.*not a plain number"),
        (["01/02/2024", "03/04/2024"], "--dates"),
        (["13/02/2024", "02/13/2024"], "no date"),
        (["2024-02-01", "2024-02-02", "soon"], "row 3.*not a time"),
        (["2024-02-01 10:00 CET", "2024-07-01 10:00 CEST"], "unknown form"),
        (["59:30", "1:02:03"], "row 1.*minutes and seconds"),
        ([1.0, float("inf")], "row 2.*infinite"),
    ],
    ids=str,
)
def test_doubtful_cells_name_the_cause(cells, cause):
    with pytest.raises(InputError, match=cause):
        read(cells)


def test_options_settle_doubtful_cells():
    assert read(["01/02/2024"], dates="mdy") == [moment(2024, 1, 2)]
    assert read(["1:10", "1:100"], categories="v") == ["1:10", "1:100"]
    assert (
        read([-9.5, 1, -1], missing=[-9.5, -1]) == read(["-9.50", "1", "?!"], missing=[-9.5, "?!"]) == [None, 1, None]
    )
