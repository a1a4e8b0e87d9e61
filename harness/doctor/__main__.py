"""For a pod, which has no `prism` command: python -m harness.doctor"""

import sys

from harness.doctor.diagnosis import diagnose

if __name__ == "__main__":
    diagnosis = diagnose()
    print(diagnosis.model_dump_json(indent=1))
    sys.exit(0 if diagnosis.ok else 1)
