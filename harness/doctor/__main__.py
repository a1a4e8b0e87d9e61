"""Check the jail on a pod, which has no `prism` command.

python -m harness.doctor                        # try every property, and print the JSON
python -m harness.doctor --choose RUN_FOLDER    # note in its host.json a jail that holds
python -m harness.doctor --gpus RUN_FOLDER      # prove the GPUs that its order needs
"""

import sys
from pathlib import Path

from pydantic import ValidationError

from harness.doctor.bench import Unproven
from harness.doctor.diagnosis import choose, diagnose, prove_gpus
from harness.protocol.layout import RunFolder

if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            diagnosis = diagnose()
            print(diagnosis.model_dump_json(indent=1))
            sys.exit(0 if diagnosis.ok else 1)
        case [("--choose" | "--gpus") as option, root]:
            if not Path(root).is_dir():
                sys.exit(f"{root} is not a folder")
            try:
                folder = RunFolder(Path(root).resolve())
                if option == "--choose":
                    print(choose(folder))
                else:
                    prove_gpus(folder)
            except (Unproven, ValidationError, FileNotFoundError) as error:
                sys.exit(str(error))
        case _:
            sys.exit(__doc__)
