"""What the benchmarks share."""

import time


def best_of(work, repeats=3, clock=time.perf_counter):
    """The least seconds of several runs, and the result."""
    seconds = []
    for _ in range(repeats):
        started = clock()
        result = work()
        seconds.append(clock() - started)
    return min(seconds), result


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
