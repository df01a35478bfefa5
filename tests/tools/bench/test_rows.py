from tools.bench.measure import MEASURES
from tools.bench.rows import all_rows
from tools.bench.runtimes import RUNTIMES


def test_every_row_names_runtimes_and_a_measure_that_exist():
    rows = all_rows(False)
    assert len({row.name for row in rows}) == len(rows)
    assert {name for row in rows for name in (row.ours, *row.rivals, *row.also)} <= RUNTIMES.keys()
    assert {row.measure for row in rows} <= MEASURES.keys()
