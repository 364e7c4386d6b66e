"""Private. What every process shares: options, tables, messages, shared memory and errors."""
