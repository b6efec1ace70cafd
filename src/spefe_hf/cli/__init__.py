"""The `spefe` command: a module for each subcommand, with its `SUMMARY`, `add_flags` and `run`.

Results go to standard output, and all else to standard error. So that `--help` need not wait for torch,
these modules import the rest of the package inside their functions.
"""
