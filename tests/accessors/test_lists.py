import numpy as np
import pytest
from PIL import Image

from accessors import (
    AccessorError,
    ValidationInputAccessor,
    ValidationOutputAccessor,
    read_labels,
    read_validation_list,
)

NAMES = ["tench", "great white shark", "café"]


@pytest.fixture
def listing(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "list.txt").write_bytes(text.encode(encoding))
        return tmp_path / "list.txt"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "form",
    [
        "{0}\n{1}\n{2}",
        "\r\n{0} \r\n\r\n{1}\r\n{2}\r\n\r\n",
        "label\r{0}\r{1}\r{2}",
        "# Fish\nn01440764 {0}\nn01484850\t{1}\nn01491361,{2}",
        'id,name\n0,{0}\n1,"{1}"\n2,{2}\n,\n',
        "My classes\n2\t{2}\n0\t{0}\n1\t{1}",
        "0.0,{0}\n1.0,{1}\n2.0,{2}",
        "1: {0}\n2: {1}\n3: {2}",
        "0;n01440764;{0}\n1;n01484850;{1}\n2;n01491361;{2}",
        "{0},0\n{1},1\n{2},2",
        "{{0: '{0}',\n 1: '{1}',\n 2: '{2}'}}",
        "0,{0},fish\n1,{1},fish\n2,{2},place",
        "0\t{0}\tfish, fresh\n1\t{1}\n2\t{2}\tplace",
        '0;{0};12\n1;"{1}";7\n2;{2};1,5',
        "id,name,supercategory\n1,{0},\n2,{1},fish\n3,{2},place",
        "index,mid,display_name\n0,/m/09x0r,{0}\n1,/m/0ytgt,{1}\n2,/t/dd01,{2}",
        "Group|Label|Id\nb|{1}|1\na|{0}|0\nb|{2}|2",
        "id,name,group\n0,{0}, fish\n1, {1}, fish\n2,{2},place",
        "n01440764,{0},fish\nn01484850,{1},fish\nn01491361,{2},place",
        "{0},255,0,0\n{1},0,255,0\n{2},0,0,255",
        "background\n{0}\n{1}\n{2}",
    ],
)
def test_labels_in_any_form(listing, form, encoding):
    assert read_labels(listing(form.format(*NAMES), encoding), 3) == NAMES


@pytest.mark.parametrize("names", [["0", "1", "2"], ["tench, Tinca tinca", "7 up", "#"]])
def test_odd_names_stay_whole(listing, names):
    assert read_labels(listing("\n".join(names)), 3) == names


@pytest.mark.parametrize("form", ["{},{}", "{}\t{}", "{}: {}", '{},"{}",fish', "{};{};fish"])
def test_a_comma_in_a_name_starts_no_column(listing, form):
    names = ["tench, Tinca tinca", "goldfish, Carassius auratus"]
    text = "\n".join(form.format(*pair) for pair in enumerate(names))
    assert read_labels(listing(text), 2) == names


def test_a_first_row_with_many_commas_is_no_header(listing):
    names = ["a, b, c, d", "e, f", "g, h, i"]
    text = "\n".join(f"{index}, {name}" for index, name in enumerate(names))
    assert read_labels(listing(text), 3) == names


def test_ids_with_gaps_keep_their_places(listing):
    assert read_labels(listing("0 person\n1 bicycle\n3 car"), 4) == [
        "person",
        "bicycle",
        "2",
        "car",
    ]


def test_a_thousand_labels_for_1001_classes(listing, capsys):
    labels = read_labels(listing("\n".join(f"c{n}" for n in range(1000))), 1001)
    assert (labels[0], labels[286]) == ("background", "c285")
    assert "background" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nb\nc\nd", "4 labels, but the network has 3"),
        ("a\nb", "2 labels, but the network has 3"),
        ("name\na\nb", "2 labels"),
        ("0 a\n0 b\n1 c", "same id"),
        ("\n\n", "lists nothing"),
        pytest.param("a" + "\t" * 5000 + "b", "Line 1 of", id="long"),
        ("a\0b", "not text"),
        ("a\n\x1b[1mb\nc", "Line 2 of .* control character"),
    ],
)
def test_labels_are_never_shifted(listing, text, cause):
    with pytest.raises(AccessorError, match=cause):
        read_labels(listing(text), 3)


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 3\nmy cat 2.png 10\n",
        "\ufeffa.jpg\t3\r\n\r\nmy cat 2.png\t10",
        'filename,label\n"a.jpg","3"\n"my cat 2.png","10"\n,\n',
        "class,file\n3,a.jpg\n10,my cat 2.png",
        "file,class,name\na.jpg,3,tabby\nmy cat 2.png,10,Boeing 747",
        ",file,class\n0,a.jpg,3\n1,my cat 2.png,10",
        "Bild;Klasse\na.jpg;3\nmy cat 2.png; 10.0",
    ],
)
def test_validation_lists_in_any_form(listing, text):
    images = read_validation_list(listing(text), "val_")
    assert [tuple(vars(image).values()) for image in images] == [
        ("val_a.jpg", 3),
        ("val_my cat 2.png", 10),
    ]


@pytest.mark.parametrize(("text", "line"), [("a.jpg\nb.jpg 1", 1), ("a.jpg 1\n\nb.jpg cat", 3)])
def test_a_bad_validation_line_is_named(listing, text, line):
    with pytest.raises(AccessorError, match=f"Line {line} of"):
        read_validation_list(listing(text))


def test_the_range_is_inclusive(listing):
    path = listing("a 0\nb 1\nc 2\nd 3")
    assert [image.class_id for image in read_validation_list(path, "", 1, 2)] == [1, 2]
    with pytest.raises(AccessorError, match="has 4 lines"):
        read_validation_list(path, "", 4, 9)


def test_an_unreadable_picture_is_reported_and_counted(listing, tmp_path, capsys):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    path = listing("a.png 9\na.png 5\ngone.png 9\na.png 4\na.png 9")
    source = ValidationInputAccessor(read_validation_list(path))
    scorer = ValidationOutputAccessor(source)
    while source.access_tensor(np.zeros((2, 3, 2, 2), np.float32)):
        scorer.access_tensor(np.tile(np.arange(10.0), (2, 1)))
    assert (scorer.images, scorer.accuracy(1), scorer.accuracy(5)) == (5, 0.4, 0.6)
    out, err = capsys.readouterr()
    assert "Top 1 accuracy ----------\n\nPositive samples : 2\nNegative samples : 3\n" in out
    assert "Unreadable images : 1" in out and "gone.png" in err


@pytest.mark.parametrize("line", ["a.jpg,4 to 6", 'a.jpg;"4 to 6"', "a.jpg\t4 to 6"])
def test_a_class_name_may_start_and_end_with_a_number(tmp_path, line):
    listing = tmp_path / "ages.csv"
    listing.write_text(f"{line}\nb.jpg,0\n")
    entries = read_validation_list(listing, find_class={"4 to 6": 1}.get)
    assert [(entry.path, entry.class_id) for entry in entries] == [("a.jpg", 1), ("b.jpg", 0)]
    with pytest.raises(AccessorError, match="Line 1"):
        read_validation_list(listing, find_class={}.get)


def test_a_list_from_savetxt_or_a_spreadsheet(tmp_path):
    listing, picture = tmp_path / "list.csv", tmp_path / "a cafe\u0301.png"
    picture.touch()
    listing.write_text("a\xa0café.png 2.850000000000000000e+02\nb.png,1E+00\n", encoding="utf-8")
    first, second = read_validation_list(listing)
    assert (first.path, first.class_id, second.class_id) == (str(picture), 285, 1)
    for row, complaint in (
        ("Total,286", "'Total', which is no picture"),
        ("b.png,1.5e+00", "Line 2"),
    ):
        listing.write_text(f"a.png,1\n{row}")
        with pytest.raises(AccessorError, match=complaint):
            read_validation_list(listing)
