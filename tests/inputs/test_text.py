import bz2
import gzip
import json
import lzma
import os
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zmr
from tests.inputs.reading import located, plan, records, saved
from zmr.inputs import splits
from zmr.protocol import limits
from zmr.store.zstd import zstd

ARCHIVES = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}
cutting = st.tuples(st.integers(1, 40), st.booleans(), st.integers(1, 50))  # size, sent, block
TEXT = "ab 🚗é\r\n\x0b\x0c\x1c\x85\u2028"


@given(st.text(TEXT), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]), cutting)
def test_lines_at_any_split_size(tmp_path, text, encoding, how):
    reader = zmr.lines(saved(tmp_path, text.encode(encoding)), encoding.removesuffix("-sig"))
    lines = re.split("\r\n|\r|\n", text)
    expected = [
        (f"f, line {n}", line) for n, line in enumerate(lines[: -1 if not lines[-1] else None], 1)
    ]
    assert located(reader, *how) == expected


@given(st.lists(st.text(TEXT), min_size=1, max_size=4), cutting)
def test_files_at_any_split_size(tmp_path_factory, texts, how):
    folder = tmp_path_factory.mktemp("files")
    for number, text in enumerate(texts):
        saved(folder, "\ufeff" + text, str(number))
    assert records(zmr.files(folder), *how) == [re.sub("\r\n?", "\n", text) for text in texts]
    assert records(zmr.files(folder, None), *how) == [f"\ufeff{text}".encode() for text in texts]


values = st.recursive(st.none() | st.integers() | st.text(TEXT), st.lists, max_leaves=4)


@given(st.lists(values), st.sampled_from(["\n", "\r\n", "\r", "\n \n"]), cutting)
def test_jsonl_at_any_split_size(tmp_path, rows, end, how):
    text = end.join(json.dumps(row, ensure_ascii=False) for row in rows)
    assert records(zmr.jsonl(saved(tmp_path, "\ufeff" + text)), *how) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_emoji_and_crlf_in_a_real_job(run, tmp_path, encoding):
    reader = zmr.lines(saved(tmp_path, "🚗 a\r\n\r\nb🚙\r\nc".encode(encoding)), encoding)
    for size in range(1, 17):
        assert run(lambda s: [(0, s)], None, reader, split_size=size) == {
            0: ["🚗 a", "", "b🚙", "c"]
        }


def test_a_split_is_no_larger_than_asked_unless_it_is_one_record(tmp_path):
    reader = zmr.lines(saved(tmp_path, "123\n" * 10 + "long" * 9 + "\n1\n"))
    assert [len(records(reader, planned=[held])) for held in plan(reader, 13)] == [3, 3, 3, 1, 1, 1]


def test_bytes_that_do_not_decode_name_the_line_and_the_option(run, tmp_path):
    path = saved(tmp_path, "a\nb\ncafé\nd".encode("cp1252"))
    for reader in (zmr.lines(path), zmr.files(path), zmr.csv(path)):
        with pytest.raises(zmr.InputError, match=r"f, line 3: .*encoding="):
            run(lambda _: None, None, reader, split_size=2)
    assert records(zmr.lines(path, "cp1252"), 2)[2] == "café"
    result = run(lambda line: [(line, 1)], None, zmr.lines(path), skip_bad_records=True)
    assert (list(result), len(result.skipped)) == (["a", "b", "d"], 1)


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_archives_in_every_reader(tmp_path, suffix):
    data = b"".join(ARCHIVES[suffix](part) for part in (b"1\n2", b"\n3\n"))
    path = saved(tmp_path, data, f"f.{suffix.upper()}")
    for how in ((1, False), (None, True)):
        assert records(zmr.lines(path), *how) == ["1", "2", "3"]
        assert records(zmr.jsonl(path), *how) == [1, 2, 3]
        assert records(zmr.csv(path), *how) == [{"1": "2"}, {"1": "3"}]
        assert records(zmr.files(path, None), *how) == [b"1\n2\n3\n"]


def test_a_bundle_is_refused(tmp_path):
    with pytest.raises(zmr.InputError, match="unpack it"):
        records(zmr.lines(saved(tmp_path, gzip.compress(b"a"), "logs.tar.gz")))


def test_odd_names_are_read_and_hidden_files_are_not(run, tmp_path):
    (tmp_path / ".git").mkdir()
    names = ["[1] *.log", "new\nline", os.fsdecode(b"caf\xe9"), "🚗"]
    for name in [*names, ".DS_Store", ".git/x"]:
        saved(tmp_path, "x", name)
    (tmp_path / "loop").symlink_to(tmp_path)
    name_of = lambda name, line: [(os.path.basename(name), line)]  # noqa: E731
    assert run(name_of, None, zmr.lines(tmp_path)) == {name: ["x"] for name in names}
    assert list(run(name_of, None, zmr.lines([tmp_path / names[0], tmp_path / ".DS_Store"]))) == [
        ".DS_Store",
        names[0],
    ]


@pytest.mark.parametrize("sent", [False, True])
def test_a_log_that_grows_is_read_as_it_was(tmp_path, sent):
    planned = plan(reader := zmr.lines(path := saved(tmp_path, "a\nb\n")), 2, sent)
    with open(path, "a") as log:
        log.write("c\n")
    assert records(reader, planned=planned) == ["a", "b"]


@pytest.mark.parametrize("change", ["shrinks", "is rewritten", "is rotated", "is removed"])
@pytest.mark.parametrize("where", ["local", "fleet"])
def test_a_log_that_changes_otherwise_is_an_error(cluster, steady, tmp_path, change, where):
    path = saved(tmp_path, "".join(f"{n}\n" for n in range(200)))
    with steady.connect() as fleet:
        options = {"cluster": cluster if where == "local" else fleet, "split_size": 4}
        job = zmr.submit(lambda _: time.sleep(0.1), None, zmr.lines(path), **options)
        if change in ("is rotated", "is removed"):
            path.unlink()
        if change != "is removed":
            path.write_text("0\n" if change == "shrinks" else "new\n" * 500)
        with pytest.raises(zmr.InputError, match=f"{path}.* was replaced, cut or removed"):
            job.result()


def test_limits_are_refused_quickly(tmp_path):
    bomb = saved(
        tmp_path, gzip.compress(b"a,b\n1,2\n") + gzip.compress(b"x" * limits.MB) * 4000, "f.gz"
    )
    for reader in (zmr.lines, zmr.csv, zmr.jsonl):
        with pytest.raises(zmr.InputError, match=r"f\.gz, line 3: .* limit of 64 MiB"):
            records(reader(bomb))
    os.truncate(huge := saved(tmp_path, ""), limits.MAX_FILE_RECORD + 1)
    with pytest.raises(zmr.InputError, match="limit of 1024 MiB"):
        records(zmr.files(huge))
    nested = "\n".join("[" * depth + "]" * depth for depth in (200, 201, 100_000))
    fine, *deep = records(zmr.jsonl(saved(tmp_path, nested)))
    assert isinstance(fine, list)
    assert [skipped.error for skipped in deep] == [
        "this is nested deeper than the limit of 200"
    ] * 2


def test_a_json_line_that_was_cut_is_a_bad_record(tmp_path):
    [_, (where, bad)] = located(zmr.jsonl(saved(tmp_path, '{"a": 1}\n\n{"a": ')))
    assert (where, "whole JSON value" in bad.error) == ("f, line 3", True)


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_an_archive_that_was_cut_and_then_appended_to_is_an_error(tmp_path, suffix):
    whole = ARCHIVES[suffix](b"".join(b"%d\n" % n for n in range(1000)))
    for middle in (whole[: len(whole) // 2], b"junk"):
        with pytest.raises(zmr.InputError, match="damaged"):
            records(zmr.lines(saved(tmp_path, whole + middle + whole, f"f.{suffix}")))
    assert (
        records(zmr.lines(saved(tmp_path, bytes(4).join([lzma.compress(b"a\n")] * 2), "f.xz")))
        == ["a"] * 2
    )


def test_a_glob_does_not_pass_over_a_folder_that_it_cannot_read(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if "locked" in str(path):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    for folder in ("open", "locked"):
        (tmp_path / folder).mkdir()
        saved(tmp_path / folder, "x")
    monkeypatch.setattr(os, "scandir", scandir)
    for pattern in ("*/*", "**/f*"):
        with pytest.raises(zmr.InputError, match="locked"):
            records(zmr.lines(tmp_path / pattern))


def test_utf_16_is_never_read_as_utf_8(tmp_path):
    with pytest.raises(zmr.InputError, match="encoding="):
        records(zmr.lines(saved(tmp_path, "a\nb\n".encode("utf-16"))))


def test_a_file_name_that_a_map_yields_is_sent_once_for_many_values(tmp_path):
    path = saved(tmp_path, ("x" * 50_000 + "\n") * 100, "n" * 200)
    fn_map = lambda name, line: [(0, name)]  # noqa: E731
    result = zmr.run(fn_map, None, zmr.lines(path), split_size=1 << 30)
    assert result == {0: [str(path)] * 100}
    assert result.stats.bytes_shuffled < 2000


def test_brackets_in_a_glob_are_a_name_s_own_where_one_has_them(tmp_path):
    for name in ("van [2]/a.log", "van [2]/trip [1] b.log", "van 2/c.log", "van 3/d.log"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        saved(tmp_path, name[-5], name)
    assert records(zmr.lines(tmp_path / "van [2]/*.log")) == ["a", "b"]
    assert records(zmr.lines(tmp_path / "**/trip [1]*")) == ["b"]
    assert records(zmr.lines(tmp_path / "van [2]/[ax].log")) == ["a"]
    assert records(zmr.lines(tmp_path / "van [23]/*.log")) == ["c", "d"]


def test_tiny_files_are_cut_only_to_keep_the_slots_busy(tmp_path):
    def count(*texts):
        reader = zmr.lines([saved(tmp_path, text, str(n)) for n, text in enumerate(texts)])
        [(_, files)] = splits.list_files(reader)
        return len(list(splits.plan(reader, files, {}, slots=2, size=None)))

    assert count("a\nb\n", "c\nd\n") == 2
    assert count("a\n" * 16) > 8
    assert count("a\n" * 16, "b\n") > 2


@given(
    st.recursive(
        st.none() | st.integers() | st.integers(-(10**40), 10**40) | st.floats() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner),
    ).map(json.dumps)
    | st.sampled_from(["-0", "1E400", '"\\ud800"', '{"a":1,"a":2}', " 1.50 ", "0.1e-400", "-0.0"])
)
def test_a_line_of_json_reads_as_the_json_module_reads_it(tmp_path, line):
    assert repr(list(zmr.jsonl(saved(tmp_path, line + "\n")))) == repr([json.loads(line)])
