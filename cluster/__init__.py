"""How work is launched: the command line, and joining or embedding Ray."""
