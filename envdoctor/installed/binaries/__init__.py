"""Compiled packages that cannot load beside this torch, NumPy or C library.

A `BinaryFault` comes from one of three places, and findings.py and fixes.py then word it:

- faults.py and torch_process.py read the installed files, with elf.py and linker.py standing in for ld.so;
- versions.py infers it from version numbers, which are all that a paste has;
- failures.py recognises it in an error message.
"""
