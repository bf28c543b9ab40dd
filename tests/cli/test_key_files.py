import tracemalloc
from io import BufferedReader, BytesIO

import pytest

from stripe_inbox.cli._key_files import keys_in
from stripe_inbox.cli._keys import check
from stripe_inbox.cli._table_files import Delimiter, TableError, TableFile

PAIRS = [("cus_1", "welcome"), ("cus_2", "café")]
CSV = "customer,bonus\ncus_1,welcome\ncus_2,café\n"
ONE_COLUMN = {"delimiter": Delimiter.NONE, "header": False}


def read(content, trust_values=False, **options):
    stream = BufferedReader(BytesIO(content.encode() if isinstance(content, str) else content))
    return [parts for _, parts in keys_in(TableFile(stream, **options), trust_values=trust_values)]


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.partition("\n")[2],
        CSV.rstrip(),
        CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " ,\xa0"),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", ",,\n"),
        "\n" + CSV.replace("\n", "\n,\n \n"),
        "Paid invoices\n" + CSV,
        "Bonuses,\n\nExported 1/2/2026; by Ann, for acct_1A\n" + CSV,
        "# Exported 2026-01-02\n" + CSV,
        "# Exported 2026-01-02\n" + CSV.partition("\n")[2],
        "sep=;\n" + CSV.replace(",", ";"),
        '"Customer ID"\t"Bonus, if any"\n "cus_1" \t"welcome"\n"cus_2"\t "café" \n',
        *(CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
    ],
)
def test_every_way_to_save_a_table_gives_the_same_keys(content):
    assert read(content) == PAIRS


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("in_1", ["in_1"]),
        ("user_id\nalice\nZoë", None),
        ("invoiceId\nin_1\nin_2", ["in_1", "in_2"]),
        ("id\n007\n12e45678\n2026-01\n9007199254740993", None),
        ("cus_NffrFeUfNVHib\ncus_2", ["cus_NffrFeUfNVHib", "cus_2"]),
        ("id\nin_1\n\ufeffin_2", ["in_1", "in_2"]),
    ],
)
def test_one_column(content, keys):
    assert read(content) == [(key,) for key in keys or content.split()[1:]]


@pytest.mark.parametrize(
    ("content", "message", "option", "keys"),
    [
        ("acme\nglobex", "Row 1.*--no-header", {"header": False}, [("acme",), ("globex",)]),
        ("slug\nglobex", "Row 1.*--header", {"header": True}, [("globex",)]),
        ("user\nadmin", "Row 1.*--no-header", {"header": False}, [("user",), ("admin",)]),
        ("acme\n42", "Row 1.*--no-header", {"header": False}, [("acme",), ("42",)]),
        ("acme_id\nbob", "Row 1.*--no-header", {"header": False}, [("acme_id",), ("bob",)]),
        (
            "in_1\nin_2\ninvoice_id",
            "Row 3.*column's name",
            {"trust_values": True},
            [("in_1",), ("in_2",), ("invoice_id",)],
        ),
        ("cus_id\ncus_2", "Row 1.*--header", {"header": True}, [("cus_2",)]),
        (
            "\ncus_1;a,b",
            "Row 2.*comma or --delimiter semi",
            {"delimiter": "semicolon"},
            [("cus_1", "a,b")],
        ),
        ("cus_1|a", "Row 1.*--delimiter pipe", {"delimiter": "pipe"}, [("cus_1", "a")]),
        ("5,0\n6,0", "Row 1.*--delimiter comma", {"delimiter": "comma"}, [("5", "0"), ("6", "0")]),
        ('"cus_1,a"', "Row 1.*--delimiter none", ONE_COLUMN, [("cus_1,a",)]),
        (
            "in_1\nin_2;a",
            "Row 2.*--delimiter none",
            ONE_COLUMN,
            [("in_1",), ("in_2;a",)],
        ),
        (CSV.encode("cp1252"), "Row 3.*--encoding", {"encoding": "cp1252"}, PAIRS),
    ],
)
def test_what_is_ambiguous_is_refused_until_an_option_settles_it(content, message, option, keys):
    with pytest.raises(TableError, match=message):
        read(content)
    assert read(content, **option) == keys


@pytest.mark.parametrize(
    ("cause", "values"),
    [
        ("missing value", ["NULL", "\\N", "[null]", "NaN", "#N/A", "#REF!"]),
        (
            "digits a spreadsheet has dropped",
            ["1.2E+11", "1,2E+11", "1e+20", "1234567890123450000"],
        ),
        ("has formatted", ["5.0", "5,0", "1,234", "1 234", "1'234", "01.02.2026", "$5"]),
        ("date", ["1/2/2026", "Jan-26", "2-Jan", "5 Jan 2026", "2026/01/02"]),
        ("ruling or footer", ["-----", "(2 rows)", "Total"]),
        (
            "quotes, brackets or a formula",
            ["'in_1'", "'007", "=A1", "\u201cin_1\u201d", "(a,b)", "**in_1**"],
        ),
        ("cut short", ["in_1Mt..."]),
        ("wrong encoding", ["caf\xc3\xa9", "caf\ufffd"]),
        ("holds a #", ["cus_1#welcome"]),
        ("holds a space", ["cus_1 welcome"]),
        ("only looks the same", ["cafe\u0301", "\uff11\uff12"]),
        ("invisible", ["in_1\u200b", "in_1\x1a"]),
    ],
)
def test_a_damaged_value_is_refused_unless_it_is_vouched_for(cause, values):
    for value in values:
        content = f'cus_1,a\ncus_2,"{value}"\n'
        with pytest.raises(TableError, match=f"Row 2, column 2: .*{cause}.*--trust-values"):
            read(content)
        assert read(content, trust_values=True)[1] == ("cus_2", value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "cus_3", "Row 4 has 1 column, and row 1 has 2"),
        (CSV + "cus_3,a,b", "Row 4 has 3 columns"),
        (CSV + "cus_3,", "Row 4, column 2, is empty"),
        ("cus_1,\ncus_2,", "Row 1, column 2, is empty"),
        (",id\n0,in_1", "Row 2, column 1, has a value but no name"),
        (CSV + 'cus_3,"a\ncus_4,b"', "Row 4.*quote"),
        (CSV + 'cus_3,"a"b', "Row 4.*quote"),
        (CSV + CSV, "Row 4 repeats the header"),
        ("Paid users\nuser_id\nalice", "Row 1.*title"),
        ("acme\nglobex\ncus_1", "Row 1.*title"),
        ("\n\n", "no keys"),
        (b"PK\x03\x04", "workbook"),
        (CSV.encode("utf-16")[:-1], "is not utf-16"),
        pytest.param("in_1" * 20_000, "Row 1 is too long", id="long"),
    ],
)
def test_what_cannot_be_a_key_is_always_refused(content, message):
    with pytest.raises(TableError, match=message):
        read(content, trust_values=True)


def test_quoted_cells_with_only_a_space_between_are_not_one_key():
    with pytest.raises(TableError, match=r"Row 1.*quotes"):
        read('"cus_1" "welcome"', header=False)


def test_padding_is_not_scanned_again_for_each_space():
    assert read(f"cus_1,{' ' * 65_000}a\n" * 100) == [("cus_1", "a")] * 100


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(rows):
        path = tmp_path / "keys.csv"
        path.write_text("".join(f"in_{n}\n" for n in range(rows)))
        with path.open("rb") as stream, (tmp_path / "checked").open("w") as checked:
            tracemalloc.start()
            try:
                assert check(keys_in(TableFile(stream)), "grant", checked).keys == rows
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    assert peak(2000) + 100_000 > peak(8000)  # keeping the rows would take several times that
