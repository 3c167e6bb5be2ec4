"""A script: reads the arguments of a layout as JSON, and writes the layout.

The library holds the interpreter's lock while it works, for as long as half a second. In a thread
it would stop the event loop all the same, so it gets a process.
"""

import json
import sys

if __name__ == "__main__":
    from fast_sugiyama import from_edges

    json.dump(from_edges(**json.load(sys.stdin)), sys.stdout)
