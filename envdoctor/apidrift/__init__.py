"""API drift: names, keywords and versions that one library or script needs and another library lacks.

`checks` predicts such failures before a job runs, and `explain` finds the cause of one that has happened. Below them:

- `extract` reads the symbols that a library defines, and the uses that it makes of others, from its source;
- `record` serves the same from the shipped record of releases, for versions that are not installed here;
- `usercode` reads the uses in the job's own scripts, configs and flags;
- `walk` follows the job through either kind of library, and collects the uses that fail;
- `findings` turns those incompatibilities into findings and fixes.
"""
