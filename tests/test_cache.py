import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import s2sad
from s2sad.compile import storing
from s2sad.rules import registry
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


def test_a_stored_adjoint_draws_from_the_real_generator(monkeypatch):
    def f(x):
        return x * np.random.normal()

    monkeypatch.setattr(storing, "WORTH_STORING", 0)
    monkeypatch.setattr(registry, "extensions", lambda: 0)
    gradient = s2sad.grad(f)
    gradient(1.0)
    np.random.seed(0)
    assert gradient(1.0) == np.random.RandomState(0).normal()
