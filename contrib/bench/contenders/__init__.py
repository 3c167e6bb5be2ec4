"""One module per contender, with one function per workload, which returns its figures.

Each function runs in a fresh process, in an empty folder, in its contender's own environment. So
what is shared here may import only the standard library.
"""
