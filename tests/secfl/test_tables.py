import gzip
import random
import tomllib

import numpy as np
import pytest
from pydantic import TypeAdapter

from secfl.config.loading import load_config
from secfl.config.writing import to_toml
from secfl.data import table
from secfl.data.partition import load_holdings, load_public
from secfl.data.schema import Schema
from secfl.data.settings import Data
from secfl.data.sources import load_source
from secfl.data.unlabelled import read_values
from secfl.errors import ConfigError, DataError

HEADER = ["body_mass", "bill", "island", "species"]
ROWS = [
    [3750.5, 39.1, "Dream", "Gentoo"],
    [1800.0, 1.095, "Île Verte", "Adelie"],
    [250.25, -0.5, "Dream", "Adelie"],
    [4100.0, 46.75, "Île Verte", "Gentoo"],
]
VALUES = [[3750.5, 39.1, 0], [1800, 1.095, 1], [250.25, -0.5, 0], [4100, 46.75, 1]]
DECLARED = {"labels": ["Adelie", "Gentoo"], "categories": {"island": ["Dream", "Île Verte"]}}


def text(header=HEADER, rows=ROWS, sep=",", end="\n", number="{}", word="{}"):
    def cell(value):
        return (word if isinstance(value, str) else number).format(value)

    return "".join(sep.join(map(cell, row)) + end for row in [header, *rows])


def european(content):
    return content.translate(str.maketrans(".,", ",."))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="birds.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return save


def settled(source, private=False, **settings):
    return Data(source=source, **{"label": "species"} | settings).completed(private, False)


FORMS = {
    "plain": text(),
    "tabs": text(sep="\t"),
    "bars": text(sep=" | "),
    "padded": text(sep=", ", word='"{}"'),
    "spaces": text(sep="  ", word='"{}"'),
    "quoted": text(number='"{}"', word='"{}"'),
    "excel": "\ufeffsep=;\r\n" + european(text(sep=";", end="\r\n")) + ";;;\r\n",
    "thousands": text(number='"{:,}"').replace("1,800.0", "1,800"),
    "european-thousands": european(text(sep=";", number="{:,}").replace("1,800.0", "1,800")),
    "quoted-decimal-commas": european(text(sep=".", number='"{}"')),
    "typeset": text(number="{:,}", sep="\t").replace(",", "\u202f").replace("-", "−"),
    "title": "Birds, by species\nspecies,two\n\n" + text(end=",,\n\n") + "# the end\n",
    "header-case": text([" Body Mass", "BILL", "Island ", "Species"]),
    "pandas": text(["", *HEADER], [[n, *row] for n, row in enumerate(ROWS)]),
    "ids": text(["ID", *HEADER], [[f"# {n}", *row] for n, row in enumerate(ROWS)]),
    "named-ids": text(["bird_id", "RingId", *HEADER], [[n, n, *row] for n, row in enumerate(ROWS)]),
    "numpy": "# " + text(number="{:.18e}"),
    "joined": text(rows=ROWS[:2]) + "\ufeff" + text(rows=ROWS[2:]),
    "old-mac": text(end="\r").rstrip(),
}


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_table_is_read_as_people_save_it_for_training_and_predicting(saved, form, private):
    source = saved(FORMS[form])
    records, schema = load_source(settled(source, private, **(DECLARED if private else {})))
    assert records.values.tolist() == VALUES
    assert [schema.labels[label] for label in records.labels] == [row[-1] for row in ROWS]
    clean = load_source(settled(saved(text(), "clean.csv")))[1]
    assert read_values(source, clean).tolist() == VALUES


def test_a_gzipped_table_is_read(saved):
    source = saved(gzip.compress(text().encode()), "birds.CSV.gz")
    assert load_source(settled(source))[0].values.tolist() == VALUES


def test_parsing_a_block_at_once_agrees_with_parsing_it_by_cell(saved, monkeypatch):
    rng = random.Random(0)
    numbers = [
        "1",
        " 2.5",
        "1,5",
        '"3"',
        "",
        "NA",
        "nan",
        "1_0",
        "1e3",
        "1.234",
        "1,234",
        '"1',
        "0x1",
    ]
    words = ["a", " a", '"a,b"', '"a""b"', 'a"b', '"a\nb"', "", "a.b", ' "a"', '"a" ', "#a", "a b"]

    def outcome(source):
        try:
            records, schema = load_source(settled(source, missing="fill", labels=["x", "y"]))
        except DataError as error:
            return str(error)
        return repr(records.values.tolist()), records.labels.tolist(), schema

    accepted = 0
    for _ in range(300):
        rows = [[rng.choice("1234"), rng.choice("cd"), rng.choice("xy")] for _ in range(6)]
        rng.choice(rows)[0], rng.choice(rows)[1] = rng.choice(numbers), rng.choice(words)
        rows += [[rng.choice(["", " "]) for _ in range(3)]] * (rng.random() < 0.2)
        source = saved(text(["n", "w", "species"], rows, sep=rng.choice(",;\t ")))
        fast = outcome(source)
        with monkeypatch.context() as patch:
            patch.setattr(table._Parser, "_at_once", lambda *_: None)
            patch.setattr(table.Notation, "plain_numbers", lambda *_: None)
            assert outcome(source) == fast
        accepted += not isinstance(fast, str)
    assert accepted > 100


def test_rows_keep_their_numbers_across_blocks_and_cells_of_several_lines(saved, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK", 64)
    rows = [[n, '"one\ntwo"' if n % 7 == 3 else "ok", "ab"[n % 2]] for n in range(100)]
    content = text(["n", "note", "species"], rows)
    records, _ = load_source(settled(saved(content), ignore=["note"]))
    assert records.values[:, 0].tolist() == list(range(100))
    line = content.splitlines().index("90,ok,a") + 1
    with pytest.raises(DataError, match=f"row {line}, column 'n': '9O' is not"):
        load_source(settled(saved(content.replace("90,", "9O,")), ignore=["note"]))


BAD = {
    r"birds.csv, row 4, column 'bill': '0.5 cm' is not a number": text().replace("-0.5", "0.5 cm"),
    "row 4, column 'bill': '1_0' is not a number": text().replace("-0.5", "1_0"),
    "row 4, column 'bill': the value is missing.*data.missing": text().replace("-0.5", "NA"),
    "row 4, column 'bill': inf is beyond": text().replace("-0.5", "1e999"),
    "row 2, column 'body_mass': '.3750.5' is not.*data.ignore": text(number="${}"),
    "row 2, column 'island': the value is missing": text().replace("Dream", "", 1),
    "row 3, column 'species': the value is missing": text().replace("Adelie", "", 1),
    "row 6, column 'species': no other record has the label 'Total'": text() + "9,9,Dream,Total\n",
    "row 3, column 'species': 'Adelie' and 'adelie'|row 4.* may be one": text().replace(
        "A", "a", 1
    ),
    "row 6: 3 cells, but the table has 4": text() + "1,Dream,Adelie\n",
    "row 6: 5 cells, but the table has 4": text() + "1,2,Dream,Adelie,3\n",
    "row 2: a quotation mark is left open": text().replace("Gentoo", '"Gentoo', 1),
    "row 2, column 'a': '1,234' could be 1234 or a fraction": "a;species\n1,234;x\n2;y\n",
    "row 2, column 'a': '1.234' could be 1234 or a fraction": "a;species\n1.234;x\n2,5;y\n",
    "'0,5' is not a number with the file's decimal mark": text(sep=";").replace("-0.5", "0,5"),
    "no column 'species' for data.label. Did you mean 'speces'": text().replace(
        "species", "speces"
    ),
    "two columns are called 'bill'": text(["bill", *HEADER[1:]]),
    "row 1, column 2: the column has no name": text().replace("bill", ""),
    "too many for categories.*data.ignore": text(rows=[[1, 2, f"n{n}", "x"] for n in range(30)]),
    "no column to learn from": "id,species\n1,x\n2,x\n3,y\n4,y\n",
    "holds no records": text(rows=[]),
    "holds no table": "",
    "not UTF-8": text().encode("utf-16"),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_doubtful_table_is_refused_by_file_row_and_column(saved, cause):
    with pytest.raises(DataError, match=cause):
        load_source(settled(saved(BAD[cause])))


def test_a_gzip_bomb_is_refused_at_its_first_overlong_line(saved):
    with pytest.raises(DataError, match="line longer than the limit"):
        load_source(settled(saved(gzip.compress(b"0" * 2**24, 1), "a.csv.gz")))


@pytest.mark.parametrize(("mark", "value"), [(",", 1.234), (".", 1234)])
def test_the_decimal_mark_settles_an_ambiguous_number(saved, mark, value):
    data = settled(saved("a;species\n1,234;0\n"), decimal=mark, classes=2)
    assert load_source(data)[0].values.tolist() == [[value]]


def test_under_privacy_the_error_gives_the_lines_that_make_the_config_complete(saved):
    source = saved(text().replace("Dream", '"The ""Dream"""'))
    with pytest.raises(DataError, match="under privacy") as refusal:
        load_source(settled(source, private=True))
    lines = tomllib.loads(str(refusal.value).split("\n\n")[1])
    assert load_source(settled(source, True, **lines))[1] == load_source(settled(source))[1]


def test_settings_that_were_never_completed_read_nothing_off_the_records(saved):
    with pytest.raises(DataError, match="come from the config"):
        load_source(Data(source=saved(text()), label="species"))


def test_under_privacy_no_record_changes_the_schema(saved):
    def schema(rows):
        return load_source(settled(saved(text(rows=rows)), True, **DECLARED))[1]

    assert schema(ROWS) == schema(ROWS[:1]) == schema([[1e9, 0, "dream", "GENTOO"]])
    with pytest.raises(DataError, match="row 2, column 'island': 'Biscoe' is not one of"):
        schema([[1, 2, "Biscoe", "Gentoo"]])
    with pytest.raises(DataError, match="come from the config"):
        schema([[1, "long", "Dream", "Gentoo"]])


def test_inputs_are_scaled_numbers_then_categories_with_zeros_for_what_is_missing(saved):
    source = saved("island,a,b,species\nDream,14,,1.0\n?,6,3,0\n")
    settings = {"ranges": {"A": [0, 20], "*": [-2, 2]}, "missing": "fill", "classes": 2}
    records, schema = load_source(
        settled(source, True, categories=DECLARED["categories"], **settings)
    )
    expected = [[np.arcsinh(0.8), 0, 1, 0], [np.arcsinh(-0.8), np.arcsinh(3), 0, 0]]
    np.testing.assert_allclose(schema.to_inputs(records.values), expected, rtol=1e-6)
    assert records.labels.tolist() == [1, 0]
    adapter = TypeAdapter(Schema)
    assert adapter.validate_json(adapter.dump_json(schema)) == schema


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [({"bill": [0, 1]}, "no range for 'body_mass'"), ({"island": [0, 1]}, "no numeric column")],
)
def test_ranges_must_match_the_numeric_columns(saved, ranges, cause):
    with pytest.raises(DataError, match=cause):
        load_source(settled(saved(text()), ranges=ranges))


def test_columns_are_chosen_in_the_order_given(saved):
    records, _ = load_source(settled(saved(text()), columns=["bill", "body mass"]))
    assert records.values.tolist() == [row[1::-1] for row in VALUES]


def test_new_records_are_matched_by_name_and_need_no_label(saved, tmp_path):
    data = settled(
        saved(text()), public=saved("note,Island,bill,body_mass\nhi,dream,2,3\n", "new.csv")
    )
    schema = load_source(data)[1]
    assert load_public(data, 0, schema).tolist() == [[3, 2, 1, 0]]
    with pytest.raises(DataError, match="no column 'bill' for the model"):
        read_values(saved("body_mass,island\n1,Dream\n", "new.csv"), schema)
    with pytest.raises(DataError, match="finds its columns by name"):
        read_values(tmp_path / "new.npy", schema)


def test_a_users_records_are_neither_relabelled_nor_made_public_by_default(saved):
    source = saved(text(rows=[[n, 0, "Dream", "ab"[n % 2]] for n in range(60)]))
    data = Data(source=source, label="species").completed(False, needs_public=True)
    assert data.public is None
    for holding in load_holdings(data, 0, range(8))[0].values():
        assert (holding.train.labels == holding.train.values[:, 0] % 2).all()


@pytest.mark.parametrize("form", ["pattern", "list", "table"])
def test_with_one_file_a_client_only_that_client_opens_it(saved, tmp_path, form):
    pattern = str(tmp_path / "site-{client}.csv")
    paths = [pattern.format(client=client) for client in range(3)]
    source = {"pattern": pattern, "list": paths, "table": {"1": paths[1]}}[form]
    data = settled(source, clients=3, **DECLARED)
    assert (data.own_files, data.partition) == (True, None)
    assert load_holdings(data, 0, ())[0] == {}  # though no file exists
    saved(text(), "site-1.csv")
    holding = load_holdings(data, 0, [1])[0][1]
    parts = holding.train, holding.validation, holding.test
    assert sorted(part.values[n, 1] for part in parts for n in range(len(part))) == sorted(
        row[0] for row in ROWS
    )
    with pytest.raises(DataError, match=r"site-2\.csv|no file for client 2"):
        load_holdings(data, 0, [2])


def test_clients_agree_however_they_order_and_spell_their_columns(saved):
    turned = text([name.upper() for name in HEADER[::-1]], [row[::-1] for row in ROWS], sep=";")
    extra = text(["age", *HEADER], [[1, *row] for row in ROWS])
    source = [saved(content, f"{n}.csv") for n, content in enumerate([text(), turned, extra])]
    data = settled(source, **DECLARED)
    (first, schema), (second, same) = load_source(data, 0), load_source(data, 1)
    assert schema.difference(same) is None
    assert first.values.tolist() == second.values.tolist()
    with pytest.raises(DataError, match=r"2\.csv has an extra numeric column 'age'"):
        load_holdings(data, 0, [0, 2])
    with pytest.raises(DataError, match="with one file a client, labels"):
        load_holdings(settled(source), 0, [0])


TABLE = ["data.source=a.csv", "data.label=y"]
OWN = ["data.source={client}.csv", "data.label=y"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (TABLE[:1], "needs the name of its label column"),
        (["data.label=y"], "label is for a source"),
        ([*TABLE, "data.labels=a,b,a"], "holds a value twice"),
        ([*TABLE, "data.ranges={a=[1,1]}"], "a needs a low below its high"),
        ([*TABLE, "data.ranges={a=[0,1]}", "data.scaling=none"], "ranges have no effect"),
        ([*OWN, "data.partition=iid"], "nothing to partition"),
        ([*OWN, "data.public=10"], "must be a file"),
        (["data.source=a.npz,b.npz,./a.npz"], "two clients the same file"),
        (["data.source=a.npz,b.npz,c.npz", "data.clients=4"], "3 files for 4 clients"),
    ],
)
def test_settings_that_contradict_the_source_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(None, settings)


def test_the_saved_config_of_a_table_repeats_it(tmp_path):
    more = ["data.categories={'a b'=[1,'x',true]}", "data.ranges={'*'=[0,1]}", "data.labels=[0,1]"]
    config = load_config(None, ["data.source={2='b.csv'}", "data.label=y", *more])
    (tmp_path / "saved.toml").write_text(to_toml(config))
    assert load_config(tmp_path / "saved.toml") == config


def test_a_name_that_starts_like_a_comment_is_found_in_any_place(saved):
    header = ["# of eggs", *HEADER[1:]]
    _, schema = load_source(settled(saved(text(header)), columns=header[:3]))
    turned = saved(text(header[::-1], [row[::-1] for row in ROWS]), "new.csv")
    assert read_values(turned, schema).tolist() == VALUES


@pytest.mark.parametrize("word", ["{}", '"{}"'])
@pytest.mark.parametrize("ids", [["# 1", "# 2", "3"], ["1", "2", "# 3"]])
def test_a_record_that_may_be_commented_out_is_not_guessed_at(saved, ids, word):
    rows = [[number, *row] for number, row in zip(ids, ROWS, strict=False)]
    with pytest.raises(DataError, match=r"row 4: .* Remove rows that are commented out"):
        load_source(settled(saved(text(["id", *HEADER], rows, word=word))))
