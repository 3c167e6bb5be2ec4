"""Takes one measurement: MODULE WORKLOAD ARGUMENTS_AS_JSON. The last line printed is the answer."""

import importlib
import json
import sys

from contrib.postgres import PostgresMissing

module, workload, arguments = sys.argv[1:]
measure = getattr(importlib.import_module(f"{__package__}._{module}"), workload)
try:
    print(json.dumps({"figures": measure(**json.loads(arguments))}))
except PostgresMissing as missing:
    print(json.dumps({"unavailable": str(missing)}))
