"""Check that a wheel holds the library and the book's sources as they are in this checkout, and no more."""

import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[1]

expected = {}
for part in ("src/nestwise", "book", "notebooks", "data", "_config.yml", "_toc.yml"):
    for path in [ROOT / part, *(ROOT / part).rglob("*")]:
        relative = path.relative_to(ROOT)
        if path.is_file() and not {"__pycache__", ".ipynb_checkpoints", "results"} & set(relative.parts):
            inside = (
                relative.relative_to("src") if part == "src/nestwise" else "nestwise/_compendium" / relative
            )
            expected[inside.as_posix()] = path.read_bytes()

with ZipFile(sys.argv[1]) as wheel:
    found = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}

if wrong := sorted(name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name)):
    sys.exit("Missing from the wheel, different in it, or not meant for it:\n" + "\n".join(wrong))
print(f"The wheel holds all {len(found)} files.")
