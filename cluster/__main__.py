"""`python -m cluster` is `lcm`."""

from cluster.cli import main

main()
