"""Cleans up after a command that is killed: `python reaper.py FOLDER PID...`, with the command's pipe as its input.

Ray's agents would stay for a minute or two, trying to tell a head that is gone that their node has died.
"""

import shutil
import sys
from contextlib import suppress

import psutil

if __name__ == "__main__":
    folder, *pids = sys.argv[1:]
    processes = []  # Unlike its number, a `Process` cannot come to mean another one.
    for pid in pids:
        with suppress(psutil.Error):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
