"""Yukta beside its peers, on this machine: `python -m contrib.bench --help`.

A row (`_rows`) names a workload, who runs it and what Yukta must reach. Each contender has one
module in `contenders`, with one function per workload. To add a row, write that function for each
of its contenders and list the row.

The peers' own environments import this package too, so this file imports nothing.
"""
