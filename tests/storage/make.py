"""Write the files of the current format version: python -m tests.storage.make, under the oldest dependencies.

Every later release must open them, so those of a released version are never written again.
"""

import json
from pathlib import Path

from pexreduce.storage.stored_classes import FORMAT_VERSION, STORED
from tests.storage.examples import EXAMPLES, answers, spells_of
from tests.support import quietly

FOLDER = Path(__file__).with_name(f"format_{FORMAT_VERSION}")


def layout():
    return {name: " ".join(sorted(stored.attributes)) for name, stored in STORED.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "layout.json").write_text(json.dumps(layout(), indent=1) + "\n")
    for name, fit in EXAMPLES.items():
        fitted = quietly(fit, spells_of(name))
        fitted.save(FOLDER / f"{name}.zip")
        answers(fitted, name).to_csv(FOLDER / f"{name}.csv", index=False)
