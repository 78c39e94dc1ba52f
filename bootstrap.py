"""Set up a virtual environment in this checkout, then open napari, or check or build it.

python bootstrap.py view [SLIDE | RESULT]
python bootstrap.py test [PYTEST ARGUMENTS]
python bootstrap.py lint
python bootstrap.py docs
python bootstrap.py install
"""

# This file runs on old Pythons too, far enough to say that a newer one is needed.
from __future__ import annotations

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
TOOLS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
TESTED_TORCH, OLDEST_PYTHON, NEWEST_PYTHON_OF_TESTED_TORCH = "2.13.0", (3, 11), (3, 14)
TORCH_INDEX = "https://download.pytorch.org/whl/"
DEBIAN_FOR_QT = """
    libgl1 libegl1 libgl1-mesa-dri libglx-mesa0 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4
    libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 libxcb-xinerama0 libxcb-shape0
    libdbus-1-3 libfontconfig1 fonts-dejavu-core
"""
DEBIAN_FOR_TESTS = ["xvfb", "xauth", "chromium"]
LINTERS = ["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]
BUILD_SITE = ["mkdocs", "build"]


def as_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.strip().split(".") if part.isdigit())


def obstacle() -> str:
    """What this computer lacks for PyTorch, if anything. It is said before any download."""
    if sys.version_info[:2] < OLDEST_PYTHON:
        return f"This is Python {platform.python_version()}. Install Python 3.11 to 3.14."
    if sys.maxsize < 2**32:
        return "PyTorch needs a 64-bit Python. Install one."
    if sys.platform == "darwin":
        if platform.machine() != "arm64":
            return (
                "No PyTorch that is new enough runs on an Intel Mac: use another computer. "
                "If this Mac has Apple silicon, install Python for arm64."
            )
        if (0,) < as_numbers(platform.mac_ver()[0]) < (14,):
            return "PyTorch needs macOS 14 or later. Update macOS, or use another computer."
    if sysconfig.get_platform() == "win-arm64":
        return "PyPI has no PyTorch for Windows on Arm. Install the x64 build of Python."
    library, version = platform.libc_ver()
    if library == "glibc" and as_numbers(version) < (2, 28):
        return f"PyTorch needs glibc 2.28, and this Linux has {version}. Use a newer one."
    return ""


def cuda_build() -> str:
    """The build of PyTorch that an NVIDIA GPU here needs, where PyPI's would not use it."""
    query = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20)
        capability, driver = map(as_numbers, listed.stdout.splitlines()[0].split(","))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return ""
    # CUDA 13 starts at Turing GPUs and at driver 580, and CUDA 12.6 ends before Blackwell.
    if capability < (7, 5) or (driver < (580,) and capability < (10,)):
        return "cu126"
    return "cu130" if sys.platform == "win32" else ""


def install_torch(pip: list[str]) -> str:
    """Gives the requirement that keeps this build in place."""
    is_tested = sys.version_info[:2] <= NEWEST_PYTHON_OF_TESTED_TORCH
    torch = f"torch{'==' if is_tested else '>='}{TESTED_TORCH}"
    if build := cuda_build():
        index = ["--index-url", TORCH_INDEX + build]
        if subprocess.call([*pip, torch, *index, "--retries=1", "--timeout=20"]) == 0:
            return torch
        print(
            f"PyTorch for this GPU could not be installed, so the CPU will be used. To try again, "
            f'run: {TOOLS / "python"} -m pip install --force-reinstall "{torch}" {" ".join(index)}',
            flush=True,
        )
    subprocess.check_call([*pip, torch])
    return torch


def install_project(extras: str) -> None:
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    # What is installed for the tests serves the viewer too.
    if any(ENVIRONMENT.glob(f"installed-{extras}*-{digest}")):
        return
    python = str(TOOLS / "python")
    pip, kept = [python, "-m", "pip", "install", "--quiet"], []
    print(f"Installing into {ENVIRONMENT}; this takes a few minutes.", flush=True)
    try:
        if not any(ENVIRONMENT.glob("installed-*")):
            # With links, as `python -m venv` makes it, so that one made that way can be used.
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
            kept = [install_torch(pip)]
        if os.environ.get("EVSEG_USE_UV"):  # Much quicker, but it does not read pip's settings.
            subprocess.check_call([*pip, "uv"])
            pip = [str(TOOLS / "uv"), "pip", "install", "--quiet", "--python", python]
        subprocess.check_call([*pip, *kept, "--editable", f"{ROOT}[{extras}]"])
    except subprocess.CalledProcessError:
        sys.exit(
            "The installation failed; the cause is above. If a package was not found, check the "
            f"connection, or delete {ENVIRONMENT} and use Python 3.11 to 3.14."
        )
    (ENVIRONMENT / f"installed-{extras}-{digest}").touch()


def install_debian_packages(packages: list[str], *, needed: bool) -> None:
    if not packages or not shutil.which("apt-get"):
        return
    query = ["dpkg-query", "--show", "--showformat=${Package}:${db:Status-Status}\n", *packages]
    listed = subprocess.run(query, capture_output=True, text=True).stdout.split()
    if not (missing := [name for name in packages if f"{name}:installed" not in listed]):
        return
    print("Installing system libraries:", *missing, flush=True)
    apt = ["apt-get"] if os.geteuid() == 0 else ["sudo", "apt-get"]
    install = [*apt, "install", "-qq", "--yes", "--no-install-recommends", *missing]
    try:
        subprocess.check_call([*apt, "update", "-qq"])
        subprocess.check_call(install, stdout=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        advice = f"They could not be installed. Ask an administrator to run: {' '.join(install)}"
        if needed:
            sys.exit(advice)
        print(advice, flush=True)


def install(action: str) -> None:
    """System libraries and Python packages, side by side."""
    has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    packages = DEBIAN_FOR_QT.split() if action != "view" or has_screen else []
    if action in ("test", "install"):
        packages += DEBIAN_FOR_TESTS
    with ThreadPoolExecutor(1) as pool:
        # Without the libraries, `view` still ends in a web page.
        system = pool.submit(install_debian_packages, packages, needed=action != "view")
        install_project("qt" if action == "view" else "qt,bioimageio,test")
        system.result()


def main(action: str = "", *arguments: str) -> None:
    if action not in ("view", "test", "lint", "docs", "install"):
        sys.exit(__doc__)
    if lacking := obstacle():
        sys.exit(lacking)
    install(action)
    if action == "view":
        subprocess.check_call([TOOLS / "evseg", "view", *arguments])
    elif action == "test":
        screen = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1440x900x24"]
        prefix = screen if sys.platform == "linux" and shutil.which("xvfb-run") else []
        pytest = [
            TOOLS / "pytest",
            "--numprocesses=logical",
            "--maxprocesses=4",
            "--dist=loadgroup",
        ]
        subprocess.check_call([*prefix, *pytest, *arguments], cwd=ROOT)
    elif action != "install":
        for tool, *options in [*(LINTERS if action == "lint" else ()), BUILD_SITE]:
            subprocess.check_call([TOOLS / tool, *options], cwd=ROOT)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
