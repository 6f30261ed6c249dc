import sqlite3

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cellfield import InputError
from cellfield.tables.states.suggested_rules import suggest_congestion_rule

TABLE = """time,cell,drop,calls,DL\xa0 Rate (Mbps),VS.PRB.Use,band,flag
13/04/2026 01:00,007,1,2,5,0.9,L800,true
14/04/2026 02:00,7,0,4,20,0.1,L1800,false
15/04/2026 03:00,8,3,0,NIL,0.9,l1800,
16/04/2026 04:00,222653664831832061,,4,8,0.1,,TRUE
"""


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("drop / calls > 0.4", [1, 0, -1, -1]),
        ("1 / (1 / calls) > 3", [0, 1, -1, 1]),
        ("drop / calls > 0.4 or VS.PRB.Use > 0.8", [1, 0, -1, -1]),
        ("drop / calls > 0.4 AND vs.prb.use > 0.8", [1, 0, -1, -1]),
        ("not drop > 0", [0, 1, 0, -1]),
        ('"dl rate (mbps)" < 10', [1, 0, -1, 1]),
        ("`DL Rate (Mbps)` not between 6 and 20", [1, 0, -1, 0]),
        ("coalesce(drop, 0) == 0", [0, 1, 0, 1]),
        ("drop is not null", [1, 1, 1, 0]),
        ("greatest(drop, calls) >= 4", [0, 1, 0, -1]),
        ("log10(calls * 25) >= 1.9 and ln(calls) > 0 and sqrt(abs(-calls)) = 2", [0, 1, -1, 1]),
        ("power(calls, 2) / nullif(drop, 0) > 1", [1, -1, 0, -1]),
        ("calls > case when band = 'L800' then 1 else 5 end", [1, 0, 0, -1]),
        ("round(cast(drop as double) / calls) = 1", [1, 0, -1, -1]),
        ("drop>2 | calls<3", [1, 0, 1, -1]),
        ("drop>2 || calls<3", [1, 0, 1, -1]),
        ("(drop ≥ 1) & calls > 1 && band <> 'a|b 1k'", [1, 0, 0, -1]),
        ("if(drop > 0, 1, 0) = 1", [1, 0, 1, -1]),
        ("“DL Rate (Mbps)” < 1e1 and calls % 2 = 0", [1, 0, -1, 1]),
        ("flag", [1, 0, -1, 1]),
        ('round("DL Rate (Mbps)" + 0.5, -1) = 10', [1, 0, -1, 1]),
        ("round(-calls * 125, -2) = -300", [1, 0, 0, 0]),
        ("-calls % 3 = -2 and mod(calls, -3) = 2", [1, 0, 0, 0]),
    ],
)
def test_rules(read, rule, expected):
    assert read(TABLE, bad=rule).labels.diagonal().tolist() == expected


def test_degraded_is_between_good_and_bad(read):
    found = read(TABLE, bad="calls = 2", degraded='"DL Rate (Mbps)" < 10')
    assert found.labels.diagonal().tolist() == [2, 0, -1, 1]
    assert (found.state_names, found.observed, found.bad) == (("good", "degraded", "bad"), 3, 1)


def test_load_is_a_header_or_an_expression(read):
    assert read(TABLE, bad="flag", load="dl rate (Mbps)").loads[0, 0] == 5
    assert read(TABLE, bad="flag", load="drop / calls").loads[0, 0] == 0.5
    with pytest.raises(InputError, match=r'nearest is "DL Rate \(Mbps\)"'):
        read(TABLE, bad="flag", load="DL Rte (Mbps)")


@pytest.mark.parametrize("counter", ["1526728433", "1526728434"])
def test_a_counter_that_is_named_by_a_number_needs_quotes(read, counter):
    text = "time,cell,x,1526728433,5\n1,A,9,10,0\n"
    with pytest.raises(InputError, match=f'Write "{counter}" in double quotes'):
        read(text, bad=f"x / {counter} > 0.8")
    assert read(text, bad='x / "1526728433" > 0.8 and x > 5 and x < 1000000').bad == 1


def test_single_precision_meets_a_limit_exactly(read):
    frame = pl.DataFrame({"time": 1, "cell": "A", "x": pl.Series([0.1], dtype=pl.Float32)})
    assert read(frame, bad="x > 0.1").bad == 0


@pytest.mark.parametrize(
    ("where", "days"),
    [
        ("band = 'L1800'", [14]),
        ("lower(band) in ('l1800', 'x')", [14, 15]),
        ("band like 'L_8%'", [14]),
        ("band not ilike '%1800'", [13]),
        ("band like 'L!800' escape '!' or band like 'L!%' escape '!'", [13]),
        ("band not like 'L!_%' escape '!'", [13, 14, 15]),
        ("band is null or drop = 1", [13, 16]),
        ("cell = '007'", [13]),
        ("cell in (222653664831832061, 8)", [15, 16]),
        ("time not between '2026-04-14' and '2026-04-15 12:00'", [13, 16]),
        ("date(time) = '2026-04-14' or hour(time) >= 4", [14, 16]),
        ("weekday(time) = 1", [13]),
    ],
)
def test_where(read, where, days):
    assert [time.day for time in read(TABLE, bad="calls > 1", where=where).times.tolist()] == days


def test_where_keeps_the_order_of_day_and_month_that_all_rows_show(read):
    found = read("time,cell,x\n03/04/2026,A,1\n13/04/2026,A,9\n", where="time < '2026-04-10'")
    assert str(found.times[0]) == "2026-04-03T00:00:00"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bad": "cals > 1"}, 'nearest is "calls"'),
        ({"bad": "calls"}, "not a condition"),
        ({"bad": r"band like 'L\_%'"}, "Name the escape"),
        ({"bad": "band like 'L!' escape '!'"}, "ends with"),
        ({"bad": "round(calls, drop) > 1"}, "whole number"),
        ({"bad": "cast(calls as decimal(5, 1)) > 1"}, "Use round"),
        ({"bad": "calls between symmetric 5 and 1"}, "not a condition"),
        ({"bad": "drop / calls"}, "not a condition"),
        ({"bad": "1 < calls < 3"}, "AND"),
        ({"bad": "DL Rate (Mbps) < 10"}, "double quotes"),
        ({"bad": "'DL Rate (Mbps)' < 10"}, "double quotes"),
        ({"bad": "calls > 1k"}, "`1k` is not a number"),
        ({"bad": "drop > 1 or calls < 5.5 Mbps"}, "`5.5 Mbps` is not a number"),
        ({"bad": "calls > 80% - 1"}, "`80%` is not a number"),
        ({"bad": "calls > drop calls"}, "no meaning"),
        ({"bad": "flag", "where": "time >= 2026-04-14"}, "single quotes"),
        ({"bad": "flag", "where": "time >= 20260414"}, "single quotes"),
        ({"bad": "1 > 0"}, "no column"),
        ({"bad": "calls > 1e9-1e"}, "is not a number"),
        ({"bad": "calls > 1e999-1", "load": "calls"}, "is not a number"),
        ({"bad": "flag | date(,) = '2026-04-13'"}, "is not a time"),
        ({"bad": "calls >"}, "cannot understand"),
        ({"bad": "band > 1"}, "L800"),
        ({"bad": "calls > avg(calls)"}, "not something"),
        ({"bad": "read_csv('other.csv') > 1"}, "not something"),
        ({"bad": "calls in (select a from 'other.csv')"}, "bad="),
        ({"bad": "calls > 1; drop > 1"}, "one expression"),
        ({"bad": "(" * 3000 + "flag" + ")" * 3000}, "nested"),
        ({"bad": "flag", "where": "band = 'L900'"}, "keeps none"),
        ({"bad": "flag", "where": "band = L800"}, "single quotes"),
        ({"bad": None}, "either bad="),
        ({"bad": None, "degraded": "flag"}, "needs bad="),
    ],
)
def test_mistakes_name_their_cause(read, options, message):
    with pytest.raises(InputError, match=message):
        read(TABLE, **options)


ARITHMETIC = st.recursive(
    st.sampled_from(["a", "b", "2.0", "0.5"]),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*/"), inner) | inner.map("({})".format)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=50, deadline=None, suppress_health_check=list(HealthCheck))
@given(ARITHMETIC, st.sampled_from(["<", ">=", "<>", "="]))
def test_arithmetic_agrees_with_sqlite(read, left, comparison):
    rows = [(a, b) for a in (0.0, 1.0, -4.0, None) for b in (0.0, 2.0, None)]
    rule = f"{left} {comparison} a"
    database = sqlite3.connect(":memory:")
    query = f"select coalesce({rule}, -1) from (select ? as a, ? as b)"
    expected = [database.execute(query, row).fetchone()[0] for row in rows]
    database.close()
    frame = pl.DataFrame(rows, schema=["a", "b"], orient="row").with_row_index("time").with_columns(cell=0)
    if max(expected) >= 0:
        assert read(frame, bad=rule).labels.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"UL PRB Util (%)": range(100), "DL PRB Util (%)": range(100)}, '"DL PRB Util (%)" > 80'),
        ({"prb_used": range(100), "prb_avail": 150}, "prb_used / prb_avail > 0.5"),
        ({"occupancy": [n / 500 for n in range(100)]}, "occupancy > 0.18"),
    ],
)
def test_suggested_rules_find_bad_states(read, columns, expected):
    frame = pl.DataFrame({"time": range(100), "cell": "A", "x": 1} | columns)
    assert suggest_congestion_rule(read(frame)) == expected
    assert read(frame, bad=expected).bad > 0
    assert suggest_congestion_rule(read(frame, bad=expected)) != expected


def test_the_suggested_limit_suits_the_whole_export(read):
    prb = [n % 10 for n in range(2000)] + [n % 100 for n in range(2000)]
    frame = pl.DataFrame({"time": range(4000), "cell": "A", "x": 1, "prb_util": prb})
    assert suggest_congestion_rule(read(frame)) == "prb_util > 80"


def test_swapped_rules_are_noted(read):
    assert "swapped" in read(TABLE, bad="calls > 1", degraded="calls > 3").notes[0]
    assert "swapped" not in str(read(TABLE, bad="calls > 3", degraded="calls > 1").notes)


def test_deep_rules_are_computed_or_refused_and_never_explode(read):
    text = "time,cell,x\n1,A,1\n1,B,0\n1,C,\n"
    assert read(text, bad=" / ".join(["x"] * 60) + " > 0.5").labels.tolist() == [[1, -1, -1]]
    assert read(text, bad="(x > 5 or (x > 0 and " * 12 + "x = 1" + "))" * 12).labels.tolist() == [[1, 0, -1]]
    with pytest.raises(InputError, match="nests too many"):
        read(text, bad="least(x, " * 24 + "x" + ")" * 24 + " > 0")


def test_a_nearly_blank_measure_suggests_no_rule(read):
    rows = pl.int_range(200_000, eager=True)
    frame = pl.DataFrame({"time": rows // 200, "cell": rows % 200, "x": 1})
    frame = frame.with_columns(prb_util=pl.when(rows == 7).then(50))
    assert suggest_congestion_rule(read(frame)) is None
