"""Runs a slice of the tests on other Pythons and systems, all from x86-64 Linux.

    python tools/platforms.py                            # every check
    python tools/platforms.py windows arm                # some of them
    python tools/platforms.py windows -- tests/api -x    # other arguments for pytest

docs/platforms.md lists what must be installed. `apple`, `wheel` and `git` need only the test extra.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
NATIVE = [
    "tests/backends/llvm/test_linear_algebra.py",
    "tests/backends/llvm/test_optimisations.py::test_results_do_not_depend_on_the_threads",
    "tests/acceptance/test_acceptance.py::test_as_native_code",
    *("-m", "not slow", "-k", "not test_acceptance or kernels/particles or python/"),
]
SLICE = [
    "tests/acceptance/test_acceptance.py::test_as_numpy",
    "tests/frontend/test_recovery.py",
    "tests/rules/test_solvers.py",
    "tests/test_python_versions.py",
    *NATIVE,
]
VERSIONS = """
import llvmlite, numpy, platform, scipy, sys
libraries = (f"{each.__name__} {each.__version__}" for each in (numpy, scipy, llvmlite))
print(f"Python {platform.python_version()} on {sys.platform}", *libraries, sep=", ")
"""
MODEL = """
import numpy as np
import s2sad

@s2sad.differentiate(backend="native")
def power(x, n):
    y = np.ones_like(x)
    for _ in range(n):
        y = y * x
    return np.sum(y)

if __name__ == "__main__":
    print(power.grad(np.array([1.0, 2.0]), 3))
"""


def run(*command, **options):
    return subprocess.run([*map(str, command)], check=True, **options)


def output(*command, **options):
    return run(*command, stdout=subprocess.PIPE, text=True, **options).stdout.strip()


@dataclass
class Linux:
    """A Python from conda-forge, with the newest wheels that it can take, or the oldest allowed."""

    python: str
    is_oldest: bool = False

    subdir, tests = "linux-64", SLICE

    def __call__(self, home, arguments):
        if not (mark := home / "installed").exists():
            shutil.rmtree(home, ignore_errors=True)
            self.install(home)
            mark.touch()
        python, variables = self.launcher(home)
        options = {"cwd": ROOT, "env": os.environ | {"PYTHONPATH": str(ROOT)} | variables}
        pytest = [*python, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
        # Under Wine, Python cannot start with a terminal or a file as its streams.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        for command in [*python, "-c", VERSIONS], [*pytest, *(arguments or self.tests)]:
            with subprocess.Popen(command, **pipes, **options) as process:
                while text := process.stdout.read1():
                    sys.stdout.buffer.write(text)
                    sys.stdout.flush()
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, str(python[-1]))

    def install(self, home):
        create = "micromamba", "create", "-q", "-y", "-c", "conda-forge", "--platform", self.subdir
        run(*create, "-p", home, f"python={self.python}")
        run(*self.pip_install(home), "-q", "--only-binary=:all:", *self.requirements())

    def pip_install(self, home):
        return home / "bin/python", "-m", "pip", "install", "--no-compile"

    def requirements(self):
        tests = map(Requirement, PROJECT["optional-dependencies"]["test"])
        wanted = [r for r in tests if r.name in ("mpmath", "pytest", "scipy")]
        listed = [*PROJECT["dependencies"], *map(str, wanted)]
        return [line.replace(">=", "==") if self.is_oldest else line for line in listed]

    def launcher(self, home):
        """Return the command that starts this Python, and the variables that it needs."""
        return [home / f"bin/python{self.python}"], {}


class Emulated(Linux):
    """Its wheels, which have one of the `tags`, go into `packages` by way of our own pip."""

    def pip_install(self, home):
        tags = (f"--platform={tag}" for tag in self.tags)
        target = f"--python-version={self.python}", *tags, "--target", home / self.packages
        # Otherwise an old pip takes only the releases that would also run on our own Python.
        return (
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-compile",
            "--ignore-requires-python",
            *target,
        )


class Arm(Emulated):
    subdir, tests = "linux-aarch64", NATIVE
    tags = [f"manylinux{version}_aarch64" for version in ("2014", "_2_27", "_2_28")]
    packages = "lib/python3.12/site-packages"

    def launcher(self, home):
        emulator = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"]
        return [*emulator, *super().launcher(home)[0]], {}


class Windows(Emulated):
    subdir, tags, packages = "win-64", ["win_amd64"], "Lib/site-packages"

    def install(self, home):
        super().install(home)
        (home / "DLLs/_wmi.pyd").unlink()  # it does not work under Wine

    def requirements(self):
        of_windows = "colorama", "tzdata"  # pip reads the markers of pytest and pandas as on Linux
        return [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["test"], *of_windows]

    def launcher(self, home):
        return [shutil.which("wine64") or "/usr/lib/wine/wine64", home / "python.exe"], {
            "WINEPREFIX": str(home / "wine"),
            "WINEDEBUG": "-all",
            # The mount manager slows every look at a file. The mathematics is Microsoft's own.
            "WINEDLLOVERRIDES": "mscoree,mshtml,mountmgr.sys=;ucrtbase=n,b",
            "WINEPATH": f"Z:{home};Z:{home}/Library/bin",
            "PYTHONPATH": f"Z:{ROOT}",
        }


def apple(home, arguments):
    tests = "tests/backends/llvm/test_platforms.py", "-k", "apple"
    run(sys.executable, "-m", "pytest", "-q", *tests, cwd=ROOT)


def wheel(home, arguments):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source")  # the build writes beside its source
        run("git", "-c", "advice.detachedHead=false", "clone", "-q", ROOT, source)
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, source)
        use_as_installed(*Path(folder).glob("*.whl"))


def git(home, arguments):
    use_as_installed(f"git+{ROOT.as_uri()}")


def use_as_installed(requirement):
    """Install s2sad with no extra, then use the decorator and the command, away from the clone."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        scripts = Path(folder, "Scripts" if sys.platform == "win32" else "bin")
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        options = {"cwd": folder, "env": variables | {"S2SAD_CACHE_DIR": folder}}
        run(scripts / "python", "-m", "pip", "install", "-q", requirement, **options)
        Path(folder, "model.py").write_text(MODEL)
        if (gradient := output(scripts / "python", "model.py", **options)) != "[ 3. 12.]":
            raise ValueError(f"the gradient is {gradient}")
        dump = "dump", "model.py:power", "--args", "np.ones(2), 3"
        if "def power_vjp(x, n):" not in (text := output(scripts / "s2sad", *dump, **options)):
            raise ValueError(f"the dump has no adjoint:\n{text}")


CHECKS = {
    **{f"3.{minor}": Linux(f"3.{minor}") for minor in range(11, 16)},
    "oldest": Linux("3.11", is_oldest=True),
    # Before 3.13, Dask waits for ever for Wine's clock to be as coarse as that of Windows.
    "windows": Windows("3.13"),
    "arm": Arm("3.12"),
    **{check.__name__: check for check in (apple, wheel, git)},
}


def main(words):
    cut = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; all by default")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path.home() / ".cache/s2sad-platforms",
        help="where the Pythons are kept; delete one to get newer libraries",
    )
    options, failed = parser.parse_args(words[:cut]), []
    if unknown := [name for name in options.checks if name not in CHECKS]:
        parser.error(f"there is no check named {unknown[0]}")
    for name in options.checks or CHECKS:
        print(f"== {name}", flush=True)
        start = perf_counter()
        try:
            CHECKS[name](options.folder.resolve() / name, words[cut + 1 :])
        except (subprocess.CalledProcessError, FileNotFoundError, ValueError) as error:
            print(error)
            failed.append(name)
        verdict = "FAILED" if name in failed else "passed"
        print(f"== {name} {verdict} in {perf_counter() - start:.0f} s", flush=True)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
