"""Runs Python with these arguments, then prints its wall seconds and its peak memory in GiB.

Linux counts a parent's peak toward its child's, so the parent must be as small as this.
"""

import resource
import subprocess
import sys
import time

started = time.perf_counter()
status = subprocess.call([sys.executable, *sys.argv[1:]])
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)
sys.exit(status)
