"""Tables for people."""

from defectflow.cli.output import print_table


def test_a_table_that_is_too_wide_breaks_no_word(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    header = ["Version", "Alias", "Dataset", "Escapes"]
    print_table(header, [[1, "challenger", "d5faa3d2", "not measurable"]])
    assert capsys.readouterr().out.split() == [*header, "1", "challenger", "d5faa3d2", "not", "measurable"]
