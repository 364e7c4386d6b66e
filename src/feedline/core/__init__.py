"""The spec, the table and the errors, which every process shares. It does no I/O."""
