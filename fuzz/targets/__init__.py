"""Each module has `check(data)`, which raises if the bytes break a promise, and `PAGES`.

`PAGES` names the pages of the manual that the fuzzer takes its words from. No target needs atheris.
"""
