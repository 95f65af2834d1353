"""Label files as people save them: each gives the labels as meant, or an error that names the line and the cause."""

import contextlib
import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpgsr.model.alphabet import normalize_text
from tpgsr.model.errors import MalformedInputError
from tpgsr.training.data.datasets import load_datasets

LABELS = {"a.png": "007", "b.png": "NA", "c.png": '5" Müller, Jr', "d.png": ""}
IMAGE_NAMES = [*LABELS, "crop 01.jpg", "-e,f.png", "Zürich.webp"]
RESULT_HEADER = '"path","text","confidence","status","rotation","stages","model","output","error"\n'


@pytest.fixture(scope="module")
def read_records(tmp_path_factory):
    """Parses a label file beside empty image files. Labels are read without decoding any image."""
    directory = tmp_path_factory.mktemp("labels")
    for name in (*IMAGE_NAMES, "hr.png"):
        (directory / name).touch()

    def read(content, name="labels.csv"):
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_datasets([directory / name])[0].records

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.tsv", 'a.png\t007\nb.png\tNA\nc.png\t5" Müller, Jr\nd.png\t\n'),
        ("labels.tsv", '\ufeffimage\ttext\r\na.png\t007\r\n\r\nb.png\tNA \r\nc.png\t"5"" Mu\u0308ller, Jr"\r\nd.png\t'),
        ("labels.csv", 'a.png,007\nb.png,NA\nc.png,"5"" Müller, Jr"\nd.png,\n,\n'),
        ("Mine.CSV", 'My crops;;\n\nLabel;Notes;File\n007;ok;a.png\nNA;;b.png\n"5"" Müller, Jr";;c.png\n;;d.png\n'),
        ("labels.csv", '"file","text"\r"a.png","007"\r"b.png","NA"\r"c.png","5"" Müller, Jr"\r"d.png",""\r'),
        ("labels.csv", 'id,image,caption\n1,d.png,\n2,a.png,007\n3,b.png,NA\n4,c.png,"5"" Müller, Jr"\n'),
        ("labels.csv", 'sep=;\nBild;Beschriftung\na.png;="007"\nb.png;NA\nc.png;"5"" Müller, Jr"\nd.png;\n'),
    ],
)
def test_common_formats_give_the_same_labels(read_records, name, content):
    assert {record.lr_source.name: record.text for record in read_records(content, name)} == LABELS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('image\ttext\r\na.png\t"Smith, John"\r\nb.png\tLee\r\n', ["Smith, John", "Lee"]),
        ('a.png\t"a""b"\nb.png\t5" disk\n', ['"a""b"', '5" disk']),
        ('a.png\t"Smith, John"\nb.png\tLee, Ann\n', ['"Smith, John"', "Lee, Ann"]),
        ('a.png\t"Hi"\n', ['"Hi"']),
        ("a.png\t'-5\n", ["'-5"]),
        ("a.png\tphoto.jpg\nb.png\tx\nc.png\ty\n", ["photo.jpg", "x", "y"]),
        ("image,label,text\na.png,3,three\n", ["three"]),
        (RESULT_HEADER + '"a.png","\'-5","0.9","ok","0","1","m","b.png",""\n', ["-5"]),
        (RESULT_HEADER + '"\'-e,f.png","\'tis","0.9","ok","0","1","m","",""\n', ["'tis"]),
    ],
)
def test_quotes_escapes_and_columns_are_interpreted_by_the_whole_file(read_records, content, expected):
    records = read_records(content, "labels.tsv")
    assert [record.text for record in records] == expected
    assert all(record.hr_source is None for record in records)


@pytest.mark.parametrize("content", ['a.png\thr.png\t"Hi"\n', 'hr,lr,text\nhr.png,a.png,"""Hi"""\n'])
def test_pairs_are_ordered_by_their_headings(read_records, content):
    (record,) = read_records(content, "labels.tsv")
    assert (record.lr_source.name, record.hr_source.name, record.text) == ("a.png", "hr.png", '"Hi"')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.png,x\ne.png,y\n", "line 2: there is no image"),
        ("a.pgn,x\nb.png,y\n", "line 1: there is no image"),
        ("a,x\nb.png,y\n", "line 1: there is no image"),
        ("crop 00,x\ncrop 01.jpg,y\n", "line 1: there is no image"),
        ("image,text\na.pgn,x\nb.png,y\n", "line 2: there is no image"),
        ("File,Nummer\na.pgn,x\nb.png,y\n", "line 2: there is no image"),
        ("a.pgn,text\nb.png,y\n", "line 1: there is no image"),
        ("a.png,x\nb.png,1,299\n", "line 2: the row has 3 cells"),
        ("a.png,x,y\n", "line 1: .* names the label column"),
        ("id,image,note\n1,a.png,\n2,b.png,x\n", "line 2: .* names the label column"),
        ("1,a.png,\n2,b.png,x\n", "line 1: .* names the label column"),
        ('a.png,x\nb.png,"y\nc.png,z\n', "line 2: .* quotes"),
        ('a.png,"x\nb.png,y"\n', "line 1: .* quotes"),
        ('a.png\tx\nb.png\t"Smith, John"\n', "line 2: the quotes may be"),
        ('a.png\t"a""b"\n', "line 1: the quotes may be"),
        ("a.png,x\x1b[0m\n", "line 1: .* control character"),
        ("a.png,1.23E+12\n", "line 1: .* rounded"),
        ("a.png,1E+12\n", "line 1: .* rounded"),
        ("a.png,x\nb.png,#NAME?\n", "line 2: .* formula error"),
        (RESULT_HEADER + '"a.png","","","","","","","","The file is empty."\n', "line 2: the row has an error"),
        ("a.png,Müller\n".encode("cp1252"), "UTF-8"),
        ("image,text\n", "no row"),
    ],
)
def test_an_invalid_or_ambiguous_file_names_the_line_and_the_cause(read_records, content, message):
    with pytest.raises(MalformedInputError, match=message):
        read_records(content)


# Spreadsheets alter or escape the excluded forms, and the tests above cover them.
labels = (
    st.text("abZ019 \"',;.-=éŁ€", max_size=8).map(normalize_text).filter(lambda text: not text.startswith(("'", '="')))
)
label_tables = st.lists(st.tuples(st.sampled_from(IMAGE_NAMES), labels), min_size=1, max_size=6)


@given(
    rows=label_tables,
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    columns=st.permutations(["Image", "Text", "ID", "Notes"]),
    title_rows=st.sampled_from([[], [["Plates, May 2026"], []], [["Exported by", "scan.exe"]]]),
)
@settings(max_examples=100)
def test_any_spreadsheet_export_round_trips(
    read_records, rows, delimiter, quoting, newline, encoding, columns, title_rows
):
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    writer.writerows([*title_rows, columns])
    for index, (name, text) in enumerate(rows):
        cells = {"Image": name, "Text": text, "ID": index, "Notes": "checked" if index % 2 else ""}
        writer.writerow([cells[column] for column in columns])
    records = read_records(buffer.getvalue().encode(encoding))
    assert [(record.lr_source.name, record.text) for record in records] == rows


@given(rows=label_tables)
@settings(max_examples=100)
def test_a_plain_file_round_trips_unless_its_quotes_are_ambiguous(read_records, rows):
    try:
        records = read_records("".join(f"{name}\t{text}\n" for name, text in rows), "labels.tsv")
    except MalformedInputError as error:
        assert "the quotes may be" in str(error)
        assert all(text[0] == text[-1] == '"' for _, text in rows if '"' in text)
    else:
        assert [(record.lr_source.name, record.text) for record in records] == rows


fragments = st.sampled_from(
    [*IMAGE_NAMES, *'\t\t,,;\n\n\r""\' \\/.\0\ufeff', "..", "text", "path", "confidence", "error", "hr", "x" * 300]
)
arbitrary_files = st.lists(fragments | st.text(max_size=3), max_size=30).map("".join) | st.binary(max_size=60)


@pytest.mark.parametrize("example_count", [60, pytest.param(20_000, marks=pytest.mark.fuzz)])
def test_arbitrary_content_gives_existing_images_or_an_input_error(read_records, example_count):
    @given(arbitrary_files, st.sampled_from(["labels.csv", "labels.tsv"]))
    @settings(max_examples=example_count)
    def check_content(content, name):
        with contextlib.suppress(MalformedInputError):
            for record in read_records(content, name):
                assert record.lr_source.is_file()
                assert record.text == normalize_text(record.text)

    check_content()
