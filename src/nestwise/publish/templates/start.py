"""Install the course beside this file, once, and open it in JupyterLab. Options go to `jupyter lab`."""

import os
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
VENV = HERE / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")


def main() -> int:
    if not (3, 11) <= sys.version_info[:2] <= (3, 14):
        sys.exit(f"This is Python {sys.version.split()[0]}. Run this file with Python 3.11 to 3.14.")
    wheels = sorted(HERE.glob("nestwise-*.whl"), key=lambda path: path.stat().st_mtime)
    if not wheels:
        sys.exit(f"There is no nestwise wheel in {HERE}. Unpack the whole zip, and run the start.py in it.")
    # An environment holds its own path, so one that was moved is made again, like one of another wheel.
    marker, wanted = VENV / "installed", f"{wheels[-1]} {wheels[-1].stat().st_size}"
    python = str(BIN / "python")
    if not marker.is_file() or marker.read_text("utf-8") != wanted:
        print(f"Installing about 1.3 GB into {VENV}. This needs the internet, once.", flush=True)
        venv.create(VENV, clear=True, symlinks=os.name != "nt", with_pip=True)
        pip = [python, "-m", "pip", "install", "--disable-pip-version-check", "--prefer-binary"]
        if subprocess.call([*pip, str(wheels[-1]), "jupyterlab>=4"]):
            sys.exit("The installation failed: pip's messages are above. Run this file again to retry.")
        print("Compiling the models, so that no lesson waits for that.", flush=True)
        subprocess.call([str(BIN / "nestwise"), "compile"])  # if it fails, each is compiled at its first use
        marker.write_text(wanted, "utf-8")
    # This environment's kernel and `nestwise` command come before any others that the user has.
    settings = {"PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}", "JUPYTER_PREFER_ENV_PATH": "1"}
    # JupyterLab must see the whole folder, for the links, and need not look for extensions online.
    options = [f"--notebook-dir={HERE}", "--LabApp.extension_manager=readonly", *sys.argv[1:]]
    command = [python, "-m", "jupyterlab", "contents.ipynb", *options]
    with subprocess.Popen(command, cwd=HERE, env=os.environ | settings) as lab:
        while lab.poll() is None:
            with suppress(KeyboardInterrupt):  # JupyterLab gets the Ctrl-C too, and asks before it ends
                lab.wait()
    return lab.returncode


if __name__ == "__main__":
    sys.exit(main())
