"""Builds the sdist and the wheel, and tries the wheel and a git URL with each backend alone."""

import itertools
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent.resolve()
BACKENDS = ("jax", "tensorflow", "torch")


def check(backend: str, source: str, folder: Path) -> None:
    venv.create(folder, with_pip=True)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def python(*arguments: object) -> None:
        command = [folder / "bin" / "python", *map(str, arguments)]
        subprocess.run(command, cwd=folder, env={**variables, "KERAS_BACKEND": backend}, check=True)

    print(f"{backend}: installing from {source}", flush=True)
    requirement = f"kerasx[{backend}] @ {source}"
    python("-m", "pip", "install", "-q", "-c", ROOT / "constraints.txt", requirement)
    python(ROOT / "tools" / "first_use.py")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        # `build` makes the wheel from the sdist, so this tries both.
        subprocess.run([sys.executable, "-m", "build", "-o", temporary, ROOT], check=True)
        (wheel,) = Path(temporary).glob("*.whl")
        # Older versions of pip refuse a URL without a host.
        sources = [wheel.as_uri(), f"git+{ROOT.as_uri().replace('://', '://localhost')}"]
        for backend, source in itertools.product(sys.argv[1:] or BACKENDS, sources):
            with tempfile.TemporaryDirectory() as environment:
                check(backend, source, Path(environment))


if __name__ == "__main__":
    main()
