"""Files as people save them, read without an engine."""

import csv
import io
from decimal import Decimal
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yukta.model import BadInput
from yukta.nodes.files._csv import csv_rows
from yukta.nodes.files._records import Chunks, Lines, json_values

ROWS = [{"sku": "A1", "name": "Bolt, small"}, {"sku": "B2", "name": "Écrou"}]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "input"


def as_csv(lines):
    return csv_rows(lines, None)


def read(file, content, parse=as_csv, *, cursor=None, encoding="utf-8", max_bytes=10**6, skip=0):
    """The records, and the cursor after them."""
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    with Lines(file, encoding, max_bytes, skip, keeps_ends=parse is as_csv) as lines:
        chunks = Chunks(lines, parse(lines))
        while cursor and not chunks.seek(cursor):
            pass
        return [record for chunk in iter(chunks.take, []) for record in chunk], chunks.cursor(None)


@pytest.mark.parametrize(
    "content",
    [
        'sku,name\nA1,"Bolt, small"\nB2,Écrou\n',
        '\ufeffsku,name\r\nA1,"Bolt, small"\r\nB2,Écrou',
        'sku,name\rA1,"Bolt, small"\rB2,Écrou\r',
        "sku;name\nA1;Bolt, small\nB2;Écrou\n",
        "sku\tname\nA1\tBolt, small\nB2\tÉcrou\n",
        "sku|name\nA1|Bolt, small\nB2|Écrou\n",
        "sep=;\nsku;name\nA1;Bolt, small\nB2;Écrou\n",
        '\n,\nsku,name\n\nA1,"Bolt, small"\n,\nB2,Écrou\n , \n\n',
        'sku, name\nA1, "Bolt, small"\nB2, Écrou\n',
        ',sku ,name,,\n,A1,"Bolt, small",,\n,B2,Écrou,,\n',
        '"sku";"name"\n"A1";"Bolt, small"\n"B2";"Écrou"\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(file, content):
    assert read(file, content)[0] == ROWS


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("", []),
        ("a,b\n", []),
        ("a\n1\n2\n", [{"a": "1"}, {"a": "2"}]),
        ('a,b\r\n"x\r\n\r\ny",""""\r\n', [{"a": "x\r\n\r\ny", "b": '"'}]),
        (",a\n0,x\n", [{"": "0", "a": "x"}]),
        ("a;net, EUR;c\n1;2;3\n", [{"a": "1", "net, EUR": "2", "c": "3"}]),
        ("a,b\n1," + "x" * 200_000, [{"a": "1", "b": "x" * 200_000}]),
    ],
    ids=["empty", "no rows", "one column", "line breaks", "index", "comma in name", "long cell"],
)
def test_unusual_tables_keep_their_meaning(file, content, rows):
    assert read(file, content)[0] == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Stock\n\na;b\n1;2\n", "Line 1 .* one column, .* separated by ';'; set `skipLines`"),
        ("Stock\nMay\na;b\n1;2\n3;4\n", "Line 1 .* one column"),
        ("Stock\na,b\n", "Line 2 .* 2 fields, .* header on line 1 .*skipLines"),
        ("Stock,,\na,b,c\n1,2,3\n", "Line 2 .*skipLines"),
        ('a,b\n"1\n1",2\n3\n', "Line 4 .* 1 fields"),
        ("a,b\n1,2,3\n", "Line 2 .* 3 fields"),
        ("a,b,a\n1,2,3\n", "2 columns named 'a'"),
        ("a,b;c\n1,2;3\n", "separated by ',' or ';'; set `delimiter`"),
        ('a,b\n1,2\n3,"open\n5,6\n', "Line 3 .* quote"),
        ("a,b\n1,2\n3,é\n".encode("cp1252"), "Line 3 .* not utf-8 text; set `encoding`"),
        ("a,b\n1,2\n".encode("utf-16"), "Line 1 .* not utf-8 text"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line_and_the_cause(file, content, cause):
    with pytest.raises(BadInput, match=cause):
        read(file, content)


@pytest.mark.parametrize("values", [["a;b"], ["a;b", "c"], ["a|b", "c\td", "e;f", "g;h;i", ";"]])
def test_one_column_keeps_what_would_be_a_delimiter_elsewhere(file, values):
    assert read(file, "\n".join(["note", *values]))[0] == [{"note": value} for value in values]


def test_a_title_and_another_encoding_are_read_once_they_are_named(file):
    content = "Stock\nsku\tname\nA1\tBolt, small\nB2\tÉcrou\n".encode("utf-16")
    assert read(file, content, encoding="utf-16", skip=1)[0] == ROWS


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.lists(st.text(',;|\t"\r\n aé', max_size=4), min_size=2, max_size=2), max_size=5),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["a", "b"], *rows])
    expected = [{"a": a, "b": b} for a, b in rows if (a + b).strip()]
    assert read(tmp_path_factory.getbasetemp() / "any.csv", text.getvalue())[0] == expected


def test_lines_lose_their_ends_and_keep_blank_ones(file):
    assert read(file, "\ufeffone\r\n\r\n two\u2028\x0c", iter)[0] == ["one", "", " two\u2028\x0c"]


def test_json_lines_skip_blank_ones_and_keep_every_digit(file):
    content = f'\ufeff{{"n": {10**30}}}\r\n\r\nnull\r\n[1234567890123456.78]'
    values = [{"n": 10**30}, None, [Decimal("1234567890123456.78")]]
    assert read(file, content, json_values)[0] == values


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "The line is '{oops'"),
        pytest.param("[" * 100_000, "nested", id="too deep"),
        ('{"n": NaN}', "JSON has no NaN"),
        ("[\n1]", "over many lines"),
    ],
)
def test_a_bad_json_line_is_named(file, line, cause):
    with pytest.raises(BadInput, match=rf"Line 3 .* not one JSON value.*{cause}"):
        read(file, f"1\n\n{line}\n", json_values)


@pytest.mark.parametrize(
    ("content", "parse"),
    [("ok\n" + "é" * 6, iter), ("ok\n" + "x" * 11, iter), ('a\n"' + "xxx\n" * 9 + '"', as_csv)],
)
def test_a_record_past_max_bytes_is_refused(file, content, parse):
    with pytest.raises(BadInput, match=r"Line 2 .* larger than maxBytes \(10\)"):
        read(file, content, parse, max_bytes=10)


@pytest.mark.parametrize(("line", "sizes"), [("x", [256, 44]), ("x" * 2**13, [128, 128, 44])])
def test_a_chunk_is_bounded_in_records_and_in_bytes(file, line, sizes):
    file.write_text(f"{line}\n" * 300)
    with Lines(file, "utf-8", 10**6, 0, keeps_ends=False) as lines:
        assert list(map(len, iter(Chunks(lines, iter(lines)).take, []))) == sizes


TABLE = "n,text\n" + "".join(f'{n},"a\nb"\n' for n in range(600))


def test_a_cursor_goes_on_after_its_records_in_a_file_that_grew(file):
    _, cursor = read(file, TABLE)
    assert read(file, TABLE + "600,new\n", cursor=cursor)[0] == [{"n": "600", "text": "new"}]


@pytest.mark.parametrize(
    "now",
    [TABLE.replace("\n300,", "\n301,"), TABLE.replace("text", "note"), "n,text\n"],
    ids=["a row", "the header", "cut short"],
)
def test_a_cursor_refuses_a_file_whose_read_part_changed(file, now):
    _, cursor = read(file, TABLE)
    with pytest.raises(BadInput, match="input has changed within the 600 records"):
        read(file, now, cursor=cursor)


@pytest.mark.parametrize(
    ("parse", "content", "hashed", "rest"),
    [
        (as_csv, 'a\r\n"x\r\ny\rz\\r"\r\n2\r\n', r'{"a":"x\ny\nz\\r"},', {"a": "2"}),
        (json_values, '[1234567890123456.78,"\\r"]\n2', r'[1234567890123456.8,"\r"],', 2),
        (iter, "1\r\n2\r\n", '"1",', "2"),
    ],
)
def test_a_stored_cursor_of_two_parts_still_goes_on(file, parse, content, hashed, rest):
    cursor = [1, sha256(hashed.encode()).hexdigest()[:32]]
    assert read(file, content, parse, cursor=cursor)[0] == [rest]
    with pytest.raises(BadInput, match="has changed"):
        read(file, "0\n" + content, parse, cursor=cursor)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_is_no_part_of_the_first_name(file, encoding):
    assert read(file, "\ufeffsku\nA1\n".encode(encoding), encoding=encoding)[0] == [{"sku": "A1"}]


def test_a_bad_record_says_that_reading_has_stopped(file):
    with pytest.raises(BadInput, match=r"Line 2 .* The rest of the file was not read"):
        read(file, "1\n{\n3\n", json_values)


def test_a_file_of_only_a_byte_order_mark_has_no_lines(file):
    assert read(file, "\ufeff", iter)[0] == []
