"""The encoder `regions`: photographs from import to report, and a world with its true masks."""
