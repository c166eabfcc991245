import os
import subprocess
import sys

import pytest

from s2sad import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("S2SAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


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
    sys.modules["s2sad.backends.native.entry"] = None  # what writes the code cannot be imported
print(s2sad.grad(f, backend="native")(np.array([2.0, 1.0])))
"""


def test_a_second_process_writes_no_code_unless_the_function_changed(tmp_path):
    def run(factor, *args):
        (tmp_path / "script.py").write_text(SCRIPT.format(factor=factor))
        command = [sys.executable, "-B", str(tmp_path / "script.py"), *args]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    assert run(1.5) == run(1.5, "warm") == "[6. 3.]"
    assert run(2.0) == "[8. 4.]"
