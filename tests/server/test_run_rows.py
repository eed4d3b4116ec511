import csv
import io
import random

import pytest

from gramserve.run import rows
from gramserve.run.rows import Input, RunError

CLEAN = 'id,name,note\n1,Zoë,"Three kettles, today; thanks"\n2,Bob,"Two ""big""\nlamps"\n3,Ann,\n'
VALUES = [
    {"id": "1", "name": "Zoë", "note": "Three kettles, today; thanks"},
    {"id": "2", "name": "Bob", "note": 'Two "big"\nlamps'},
    {"id": "3", "name": "Ann", "note": ""},
]
TABLE = [list(VALUES[0]), *(list(value.values()) for value in VALUES)]


def saved(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(table)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(Input(path, **options))

    return read


def values(found):
    return [row.value for row in found]


SPREADSHEETS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": saved(TABLE, delimiter=";"),
    "tabs": saved(TABLE, delimiter="\t"),
    "all quoted": "\ufeff" + saved(TABLE, quoting=csv.QUOTE_ALL),
    "spaces": CLEAN.replace(',"', ', "').replace("id,name,", "id , name , "),
    "sep line": "\ufeffsep=^\r\n" + saved(TABLE, delimiter="^"),
    "empty rows": saved([[], TABLE[0], ["", "", ""], *TABLE[1:3], [" "], TABLE[3], ["", "", ""]]),
    "empty columns": saved(["", *row[:2], "", row[2], "", ""] for row in TABLE),
    "title": "Orders\n\n" + CLEAN,
    "padded title": saved([["Orders, week 12", "", ""], ["", "", ""], *TABLE], delimiter=";"),
    "export details": "Orders\nExported on Monday\n" + CLEAN,
}


@pytest.mark.parametrize("kind", SPREADSHEETS)
def test_a_csv_as_spreadsheets_save_it_reads_like_a_clean_one(read, kind):
    assert values(read(SPREADSHEETS[kind])) == VALUES


def test_whatever_the_csv_module_writes_is_read_back(read):
    rng = random.Random(0)
    for _ in range(200):
        names = [f"c{place}" for place in range(rng.randint(2, 5))]
        table = [
            ["x" + "".join(rng.choices('ab ,;\t|"\né', k=rng.randint(0, 6))) + "y" for _ in names]
            for _ in range(rng.randint(4, 8))
        ]
        text = saved([names, *table], delimiter=rng.choice(",;\t|"))
        assert values(read(text)) == [dict(zip(names, row, strict=True)) for row in table], text


def test_a_row_is_known_by_the_line_that_it_starts_on(read):
    assert [row.line for row in read("Orders\n\n" + CLEAN)] == [4, 5, 7]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", [{"a": "1,5", "b": "2,5"}, {"a": "3,5", "b": "4,5"}]),
        (",b\n0,x\n1,y\n", [{"column 1": "0", "b": "x"}, {"column 1": "1", "b": "y"}]),
        ("a,a\n1,2\n", [{"a": "1", "a 2": "2"}]),
        ('note\nOne, two\n"x; y"\nz\n', [{"note": "One, two"}, {"note": "x; y"}, {"note": "z"}]),
        ("a,b\n1," + "x" * 200_000, [{"a": "1", "b": "x" * 200_000}]),
    ],
    ids=["decimal commas", "pandas index", "a name twice", "one column", "long field"],
)
def test_other_shapes_of_table(read, text, expected):
    assert values(read(text)) == expected


@pytest.mark.parametrize(
    ("content", "flag", "options", "first"),
    [
        ("café,b\n1,2\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, "café"),
        ("a\tb\n1\t2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, "a"),
        ("a,b;c\n1,2;3\n", "--delimiter", {"delimiter": ";"}, "a,b"),
        ("a,b\tc\n1,2\t3\n", "--delimiter", {"delimiter": r"\t"}, "a,b"),
        ("note\nOne, two\nThree, four\n", "--header-line", {"header_line": 1}, "note"),
        ("amount\n1,50\n2,75\n3,10\n", "--header-line", {"header_line": 1}, "amount"),
        ("id,note\n1,a\n2,b,c,d\n3,e,f,g\n", "--header-line", {"header_line": 1}, "id"),
        ("Who,,What\na,b,c\n1,2,3\n4,5,6\n", "--header-line", {"header_line": 2}, "a"),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, content, flag, options, first):
    with pytest.raises(RunError, match=flag):
        read(content)
    assert next(iter(read(content, **options)[0].value)) == first


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (b"2,b,extra", "3 in the row, 2 in the header"),
        (b"2", "1 in the row, 2 in the header"),
        (b"2,caf\xe9", "--encoding"),
        (b'2,"never closed', "quote"),
        (b'2,"a" b', "quote"),
    ],
)
def test_a_bad_record_costs_only_itself(read, bad, words):
    found = read(b"id,note\n1,a\n" + bad + b'\n3,c\n4,"d\ne"\n5,f\n')
    assert (found[1].line, found[1].value) == (3, None)
    assert words in found.pop(1).error
    assert [row.value["note"] for row in found] == ["a", "c", "d\ne", "f"]


@pytest.mark.parametrize(
    "bad", [b'{"a": ', b'"caf\xe9"', b'"\\ud800"', b"NaN", b"[" * 300, b'"' + b"x" * 999 + b'"']
)
def test_a_bad_line_costs_only_itself(read, bad, monkeypatch):
    monkeypatch.setattr(rows, "_LONGEST_ROW", 400)
    found = read(b'\xef\xbb\xbf{"a": 1}\r\n\n' + bad + b'\n"b"', "in.jsonl")
    assert [(row.line, row.value) for row in found] == [(1, {"a": 1}), (3, None), (4, "b")]
    assert [bool(row.error) for row in found] == [False, True, False]


def test_plain_lines_are_text_whatever_they_look_like(read):
    assert values(read('a, "b\n\n{"c": 1}\r\nd\u2028e', "in.TXT")) == [
        'a, "b',
        '{"c": 1}',
        "d\u2028e",
    ]
    assert all(row.error for row in read("a\nb\n".encode("utf-16"), "in.txt"))


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("in.xlsx", {}, "--format"),
        ("in.csv", {"encoding": "klingon"}, "--encoding"),
        ("in.csv", {"encoding": "utf-16"}, "--encoding"),
        ("in.csv", {"delimiter": ";;"}, "--delimiter"),
        ("in.txt", {"delimiter": ";"}, "--format csv"),
    ],
)
def test_options_that_do_not_fit_are_refused(read, name, options, words):
    with pytest.raises(RunError, match=words):
        read("a,b\n1,2", name, **options)
