"""One module per contender, with one function per workload, which returns its figures.

Each function runs in a fresh process, in an empty folder, in its contender's own environment. So
`_workload`, `_http` and `_processes`, which all share, may import only the standard library.
"""
