"""Each test runs a copy of the compiling code, with two small kernels, in processes of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cellfield import core

CALLEE = "from cellfield.core.compiling import kernel\nfrom cellfield.limits import LOSS\n"
CALLEE += "@kernel\ndef loss(x):\n    return x + LOSS\n"
CALLER = "from cellfield.core.compiling import kernel\nfrom cellfield.callee import (\n    loss,\n)\n"
CALLER += "@kernel\ndef level(x):\n    return -loss(x)\n"
RUN = "from cellfield.caller import level as k; print(k(1), len(k.stats.cache_hits), k.stats.cache_path)"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "cellfield"
    (folder / "core").mkdir(parents=True)
    for name in ("compiling.py", "kernel_cache.py"):
        shutil.copy(Path(core.__file__).with_name(name), folder / "core")
    for name, text in {"__init__": "", "limits": "LOSS = 2", "callee": CALLEE, "caller": CALLER}.items():
        (folder / f"{name}.py").write_text(text)
    (tmp_path / "temporary").mkdir()
    return folder


def run(package, script=RUN, **variables):
    """The kernel's result, whether it came from the disk, and from which folder."""
    root = package.parent
    own = {"PYTHONPATH": root, "HOME": "/dev/null", "TMPDIR": root / "temporary"} | variables
    printed = subprocess.check_output([sys.executable, "-Bc", script], env=own, cwd=root, text=True).split()
    return int(printed[0]), printed[1] == "1", Path(printed[2])


def test_an_edit_to_anything_that_a_kernel_uses_takes_effect(package):
    assert [run(package)[:2] for _ in range(2)] == [(-3, False), (-3, True)]
    (package / "callee.py").write_text(CALLEE.replace("x + LOSS", "x + LOSS + 40"))
    assert run(package)[:2] == (-43, False)
    (package / "limits.py").write_text("LOSS = 3")
    result, _, folder = run(package)
    assert result == -44 and len(list(folder.glob("caller.level-*.nbi"))) == 1


def test_a_kernel_calls_no_other_so_its_rounding_does_not_depend_on_the_cache(package):
    too_long_to_inline = "np.sort(np.concatenate((np.ones(x), np.zeros(x)))).sum()"
    (package / "callee.py").write_text(
        "import numpy as np\n" + CALLEE.replace("x + LOSS", too_long_to_inline)
    )
    calls = r"len(re.findall('call [^@]*@_ZN9cellfield6callee', k.inspect_llvm(k.signatures[0])))"
    assert run(package, "import re;" + RUN.replace("k(1)", f"int(k(1) + 1) + {calls}"))[0] == 0


def test_with_no_place_in_the_package_or_at_home_a_private_temporary_folder_serves(package):
    (package / "__pycache__").touch()  # Unlike a mode, this stops root too.
    assert run(package)[:2] == (-3, False)
    _, was_kept, folder = run(package)
    assert was_kept and folder.parent.name == "temporary" and folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert run(package) == (-3, False, Path("None"))


@pytest.mark.parametrize("opened", ["own", "parent"])
def test_code_is_never_loaded_from_where_others_can_write(package, opened):
    shared = package.parent / "shared"
    folder = run(package, NUMBA_CACHE_DIR=shared)[2]
    assert folder.parent == shared
    (folder if opened == "own" else shared).chmod(0o777)
    _, was_kept, other = run(package, NUMBA_CACHE_DIR=shared)
    assert not was_kept and other.is_relative_to(package)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_nor_from_another_users_folder(package):
    folder = run(package)[2]
    os.chown(folder, 12345, 12345)
    _, was_kept, other = run(package)
    assert not was_kept and other != folder
