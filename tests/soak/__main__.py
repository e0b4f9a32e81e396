"""`make soak`: many seeds, on every core. With one seed, its whole trace."""

import argparse
import logging
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial

from tests.soak.run import run_seed, tune_for_many_seeds
from tests.soak.safeguards import Safeguard, without


def attempt(safeguard, seed):
    logging.disable(logging.WARNING)
    try:
        with without(safeguard) if safeguard else nullcontext():
            cloud, requests = run_seed(seed)
    except Exception as error:
        return seed, Counter(), f"{type(error).__name__}: {error}"
    return seed, cloud.faults_injected + Counter(requests=requests), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--seed", type=int, help="replay this one, and print its trace")
    parser.add_argument("--without", choices=[each.value for each in Safeguard], help="switch off a safeguard")
    options = parser.parse_args()
    if options.seed is not None:
        print(run_seed(options.seed)[0].trace())
        return 0
    counts, failed, started = Counter(), 0, time.perf_counter()
    with ProcessPoolExecutor(options.processes, initializer=tune_for_many_seeds) as pool:
        for seed, injected, failure in pool.map(
            partial(attempt, options.without), range(options.first, options.first + options.seeds), chunksize=20
        ):
            counts += injected
            if failure:
                failed += 1
                print(f"seed {seed}: {failure[:300]}", flush=True)
    print(f"{counts.pop('requests', 0):,} requests in {time.perf_counter() - started:.0f} s")
    print("\n| Fault | Injected |\n|---|---|")
    print(*(f"| `{fault}` | {count:,} |" for fault, count in sorted(counts.items())), sep="\n")
    print(f"\n{options.seeds - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
