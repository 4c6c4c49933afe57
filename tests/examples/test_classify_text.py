import csv
import io
import re

import numpy as np
import pytest
from hub import pretrained
from hypothesis import assume, given
from hypothesis import strategies as st
from labelled_text import LabelledText, TableError, read_labelled_text

PLAIN = 'text,label\n"Crème, or ""cream""?",food\nA late goal; 2-1,sport\n'
EXPECTED = (['Crème, or "cream"?', "A late goal; 2-1"], ["food", "sport"])


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labelled_text(path, **options)

    return read


@given(
    texts=st.lists(st.text("aé ,;|\t\n'#").filter(str.strip), min_size=1, max_size=4),
    quoted=st.booleans(),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_what_a_csv_writer_wrote(tmp_path_factory, texts, quoted, separator, encoding, newline):
    # A text whose later lines all hold the separator cannot be told from rows with stray quotes.
    assume(not any("\n" in x and all(separator in y for y in x.split("\n")[1:]) for x in texts))
    texts = [f'"{text}"' if quoted else text for text in texts]
    content = io.StringIO()
    writer = csv.writer(content, delimiter=separator, lineterminator=newline)
    writer.writerows([("label", "text"), *(("x", text) for text in texts)])
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_bytes(content.getvalue().encode(encoding))
    options = {} if "8" in encoding else {"encoding": encoding}
    assert read_labelled_text(path, **options).texts == [" ".join(text.split()) for text in texts]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN + "\x1a",
        PLAIN.replace("\n", "\r"),
        "sep=,\nMy texts\n\n" + PLAIN + ",\n\n",
        PLAIN + "text,label\n",
        PLAIN.replace("text,label", " Sentence , CATEGORY ,,").replace(",food", " , food ,,"),
        PLAIN.replace("late", "\x1b[32mlate\x1b[0m\0"),
        PLAIN.replace("è", "e\u0300"),
    ],
)
def test_usual_forms(read, content):
    assert read(content)[:2] == EXPECTED


def test_named_columns_and_encoding(read):
    content = "id;Отзыв;Тема\n1;Хороший матч;спорт\n".encode("cp1251")
    table = read(content, text_column="отзыв", label_column="Тема", encoding="cp1251")
    assert table == (["Хороший матч"], ["спорт"], [])


def test_tabs_without_quoting(read):
    assert read('text\tlabel\n"Go" he said\ta\n').texts == ['"Go" he said']


def test_spellings_of_one_label(read):
    assert read("text,label\na,law\nb,law.\nc,\uff4caw\n").labels == ["law"] * 3


def test_what_is_assumed_is_said(read):
    table = read("text,label\né,Food\nb,food\nc,food\nd,\ne,1\nf,1.0\n")
    assert table.labels == ["food", "food", "food", "1", "1"]
    for words in ("line 5", "'Food' as 'food'", "'1.0' as '1'"):
        assert words in " ".join(table.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("A late goal,sport\n", "no header"),
        ("text,label\n", "no row"),
        ("text,class,topic\na,b,c\n", "--label-column"),
        (PLAIN + "Salt, pepper,food\n", "line 4 has more cells"),
        (PLAIN + '"Salt,food\nPepper,food\n', "line 4 has a stray quote"),
        (b"text,label\n" + "Хороший матч,спорт".encode("cp1251"), "--encoding"),
        (PLAIN.encode() + b"caf\xe9,food\n", "--encoding"),
        (PLAIN.encode("cp1252"), "--encoding"),
        (PLAIN.encode("utf-16"), "--encoding"),
        (b"PK\x03\x04\x14\0\xa9", "Save the table as CSV"),
    ],
)
def test_what_would_be_a_guess_is_refused(read, content, message):
    with pytest.raises(TableError, match=message):
        read(content)


@pytest.mark.slow
def test_no_text_is_both_learned_and_tested():
    from classify_text import distinct_examples, split

    table = LabelledText(list("aAbcdee"), list("xxxyyxy"), [])
    assert distinct_examples(table) == {"a": "x", "b": "x", "c": "y", "d": "y"}
    with pytest.raises(TableError, match="only one, such as 'y'"):
        distinct_examples(LabelledText(list("abc"), list("xxy"), []))
    labels = np.array([0] * 10 + [1] * 2)
    training, held_out = split(labels, np.random.default_rng(0))
    assert sorted([*training, *held_out]) == list(range(12))
    assert labels[held_out].tolist() == [0, 0, 1]


@pytest.mark.slow
@pytest.mark.in_turn
def test_a_short_run_tells_food_from_sport(tmp_path, capsys):
    import classify_text
    from transformers import AutoModel, AutoTokenizer

    for loader in (AutoTokenizer, AutoModel):
        pretrained(loader, classify_text.ENCODER)
    words = {
        "food": ["soup", "bread", "cheese", "pasta", "salad"],
        "sport": ["tennis", "football", "hockey", "rugby", "golf"],
    }
    frames = ["I like {}.", "{}", "Is there any {} today?", "We talked about {} for a long time."]
    rows = [
        f"{frame.format(word)};{label}\n"
        for label in words
        for word in words[label]
        for frame in frames
    ]
    table = tmp_path / "table.csv"
    table.write_text("Text;Label\n" + "".join(rows), "utf-8-sig")
    classify_text.main([str(table), "--output", str(tmp_path)])
    assert re.search(r"macro F1 1\.000, MCC 1\.000", capsys.readouterr().out)
    assert (tmp_path / "classify_text.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("label_first", [False, True])
def test_quotes_that_would_join_rows(read, label_first):
    rows = [("text", "label"), ('"so good', "a"), ("plain", "b"), ('a nail of 5"', "b")]
    rows = [row[::-1] for row in rows] if label_first else rows
    assert read("\n".join(map("\t".join, rows))).texts == ['"so good', "plain", 'a nail of 5"']
    with pytest.raises(TableError, match="a quote opens on line 2 and closes on line 4"):
        read("\n".join(map(",".join, rows)))


def test_lines_that_quotes_join_are_noted(read):
    assert "lines 2 to 3" in read('text,label\n"a b,x\nd e",y\nf,z\ng,y').notes[0]


def test_letters_that_end_alike_are_not_taken_for_rows(read):
    content = 'label,text\nspam,"Hi,\nbuy this\nRegards,\nAl"\nham,"See you\nRegards,"\n'
    assert read(content).texts == ["Hi, buy this Regards, Al", "See you Regards,"]


def test_a_space_after_a_doubled_quote_stays(read):
    assert read('text,label\n"Say ""hi"" , then go",x\n').texts == ['Say "hi" , then go']
