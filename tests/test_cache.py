import dataclasses
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import s2sad
from s2sad.compile import storing
from s2sad.ir.nodes import Call, Value, walk
from s2sad.ir.types import Array
from s2sad.support import cache

has_modes = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("S2SAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@has_modes
def test_an_entry_is_read_back_and_is_private(folder):
    cache.write("a", b"code")
    assert (cache.read("a"), cache.read("b")) == (b"code", None)
    assert [path.stat().st_mode & 0o077 for path in (folder, *cache.entries())] == [0, 0]
    assert cache.clear() == 1 and cache.read("a") is None


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b""])
def test_a_damaged_entry_is_a_miss(damage):
    cache.write("a", b"code")
    (path,) = cache.entries()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read("a") is None


def test_two_versions_that_are_imported_from_zip_files_share_no_key(tmp_path):
    def key(version):
        with zipfile.ZipFile(path := tmp_path / "package.zip", "w") as archive:
            archive.writestr("zipped/__init__.py", f"VERSION = {version}")
            archive.write(cache.__file__, "zipped/cache.py")
        script = "from zipped import cache; print(cache.make_key('same'))"
        environment = os.environ | {"PYTHONPATH": str(path)}
        return subprocess.check_output([sys.executable, "-c", script], env=environment)

    assert key(1) != key(2)


@has_modes
def test_an_entry_under_another_name_or_open_to_others_is_a_miss():
    cache.write("a", b"code")
    (path,) = cache.entries()
    path.with_stem("b").write_bytes(path.read_bytes())
    path.chmod(0o666)
    assert cache.read("a") is cache.read("b") is None


def test_a_folder_that_cannot_be_written_stores_nothing(folder):
    folder.write_text("a file is in the way")
    cache.write("a", b"code")
    assert cache.read("a") is None and cache.entries() == {}


def test_the_entries_used_longest_ago_make_room(monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 2500)
    for age, key in enumerate("ab"):
        cache.write(key, bytes(1000))
        os.utime(cache.directory() / f"{key}.kernel", (age, age))
    cache.read("a")
    cache.write("c", bytes(1000))
    assert sorted(path.stem for path in cache.entries()) == ["a", "c"]


SCRIPT = """
import sys, numpy as np, s2sad

def f(x):
    total = 0.0
    for value in np.sort(x):
        total += {factor} * value * value
    return total

if sys.argv[1:]:
    sys.modules["s2sad.backends.llvm.entry"] = None  # what writes the code cannot be imported
    s2sad.compile.pipeline.reverse = None
s2sad.compile.storing.WORTH_STORING = 0
print(s2sad.grad(f, backend="native")(np.array([2.0, 1.0])))
"""


@pytest.fixture
def process(tmp_path):
    def run(text, *args):
        (tmp_path / "script.py").write_text(text)
        command = [sys.executable, "-B", str(tmp_path / "script.py"), *args]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    return run


def test_a_second_process_makes_no_adjoint_or_code_unless_the_function_changed(process):
    text = SCRIPT.format(factor=1.5)
    assert process(text) == process(text, "warm") == "[6. 3.]"
    assert process(SCRIPT.format(factor=2.0)) == "[8. 4.]"


RULED = """
import sys, numpy as np, s2sad
s2sad.compile.storing.WORTH_STORING = 0
if sys.argv[1:]:
    @s2sad.rrule(np.sin)
    def halved(x):
        return np.cos(x - np.pi / 2), lambda d: (0.5 * d,)

def f(x):
    return np.sin(x)

print(s2sad.grad(f)(0.0))
"""


def test_a_stored_adjoint_does_not_hide_a_new_rule(process):
    assert [process(RULED), process(RULED, "with a rule")] == ["1.0", "0.5"]


OWN_RULE = """
import enum, sys, numpy as np, s2sad
s2sad.compile.storing.WORTH_STORING = 0
made, real = [], s2sad.compile.pipeline.reverse
s2sad.compile.pipeline.reverse = lambda *args: made.append(1) or real(*args)
SCALE, POWER, MODE, WAVE = 2.0, 1, "plain", np.cos
Gain = enum.Enum("Gain", {"USUAL": 1.0})

def helper(d):
    return d * 3.0

def ruled(offset, name):
    def opaque(x):
        return x * 1.0

    @s2sad.rrule(opaque)
    def reverse(x):
        def pullback(d):
            slope = SCALE * [1.0, 10.0][POWER] * WAVE(0.0 * x) + offset
            return (helper(d) * slope if MODE == "plain" and name == "a" else -d,)
        return opaque(x), pullback

    return opaque

first, second = ruled(0.0, "a"), ruled(0.0, "b")

def f(x):
    return first(x) + 100 * second(x)

print(s2sad.grad(f)(1.0), len(made))
"""
EDITS = [
    ("SCALE * [", "SCALE * 2 * [", 20),
    ("d * 3.0", "d * 4.0", -20),
    ('2.0, 1, "plain"', '2.0, 0, "plain"', -94),
    ('1, "plain"', '1, "fancy"', -101),
    ("np.cos", "np.sin", -100),
    ('"a"), ruled(0.0, "b")', '"b"), ruled(0.0, "a")', 5999),
    ("first, second =", "second, first =", 5999),
]


def test_an_adjoint_with_a_users_rule_is_stored_and_reads_the_rules_data_anew(process):
    assert [process(OWN_RULE), process(OWN_RULE)] == ["-40.0 1", "-40.0 0"]
    changed = OWN_RULE.replace("2.0, 1,", "5.0, 1,").replace('(0.0, "a")', '(1.0, "a")')
    assert process(changed).split()[0] == "53.0"


@pytest.mark.slow
def test_an_edit_to_a_rule_or_to_what_it_reads_never_finds_a_stale_adjoint(process):
    process(OWN_RULE)
    for old, new, gradient in EDITS:
        assert OWN_RULE.count(old) == 1
        assert float(process(OWN_RULE.replace(old, new)).split()[0]) == gradient, new


def test_what_guards_do_not_tell_about_a_rule_keeps_its_adjoint_off_the_disk(process):
    text = OWN_RULE.replace("d * 3.0", "d * Gain.USUAL.value")
    assert [process(text), process(text.replace('L": 1.0', 'L": 2.0'))] == ["-80.0 1", "-60.0 1"]


def branches_and_loops(x, n):
    total = 0.0
    for k in range(n):
        part = x[k:, None] * np.float32(0.5)
        total += np.mean(part, axis=0)[0] if x[k] > 0.25 else -x[k]
    return total


def test_ir_that_is_read_back_is_the_same_and_has_the_same_key():
    made = s2sad.grad(branches_and_loops).ir(np.ones(3), 2)
    read = pickle.loads(data := storing.pickled(made))
    assert str(read) == str(made) and storing.pickled(read) == data
    for before, after in zip(*(walk(function.pullback) for function in (made, read)), strict=True):
        for name in "position", "derived":
            assert getattr(before, name) == getattr(after, name)
        assert repr([v.origin for v in before.results]) == repr([v.origin for v in after.results])


def test_the_encoding_knows_every_part_of_values_calls_and_array_types():
    assert set(Value.__slots__) == {"name", "origin", "type"}
    assert [len(dataclasses.fields(cls)) for cls in (Call, Array)] == [8, 3]


def test_a_stored_adjoint_draws_from_the_real_generator(monkeypatch):
    def f(x):
        return x * np.random.normal()

    monkeypatch.setattr(storing, "WORTH_STORING", 0)
    gradient = s2sad.grad(f)
    gradient(1.0)
    np.random.seed(0)
    assert gradient(1.0) == np.random.RandomState(0).normal()
