"""The script for `ray submit`, which copies one file to the head and runs it there:

    ray submit ray_cluster.yaml cluster/submit.py -- train --data s3://bucket/scenes --out s3://bucket/runs/first

It is `lcm`, except that it never embeds Ray: a head whose Ray is down is an error, not a place to train.
"""

import os

from cluster.cli import main

if __name__ == "__main__":
    os.environ.setdefault("RAY_ADDRESS", "auto")
    os.environ["TERM"] = "dumb"  # `ray submit` makes a terminal even when its output goes to a log.
    main()
