"""The simulator's command line."""

import gc
import multiprocessing
import random
import sys
import time
from collections import Counter
from itertools import count

import click
import msgspec

from . import Report, Scenario, draw, shrink, simulate


def _simulate_seed(seed: int) -> tuple[int, Report]:
    return seed, simulate(draw(seed))


@click.command(context_settings={"show_default": True})
@click.option("--seed", type=int, help="The first seed.  [default: random]")
@click.option("--seeds", type=click.IntRange(min=1), default=1000, help="How many to try.")
@click.option("--hours", type=float, help="Go on for this long, in place of --seeds.")
@click.option("--processes", type=click.IntRange(min=1), default=multiprocessing.cpu_count())
@click.option("--keep-going", is_flag=True, help="List every failing seed, and shrink none.")
@click.option("--scenario", metavar="JSON", help="Play one scenario, as a failure printed it.")
def main(
    seed: int | None,
    seeds: int,
    hours: float | None,
    processes: int,
    keep_going: bool,
    scenario: str | None,
) -> None:
    """Simulate workflows, faults and repairs. Exits with 1 if the engine breaks a promise."""
    if scenario is not None:
        sys.exit(_show(msgspec.json.decode(scenario, type=Scenario)))
    first = random.randrange(10**9) if seed is None else seed
    ends = time.monotonic() + 3600 * (hours or 0)
    totals, size = Counter[str](), 1000 if hours else seeds
    with multiprocessing.Pool(processes, gc.set_threshold, [50_000]) as pool:
        for start in count(first, size):
            for tried, report in pool.imap(_simulate_seed, range(start, start + size), 4):
                totals.update(seeds=1, failures=bool(report.violations), calls=len(report.calls))
                totals.update(outages=report.outages, repairs=len(report.repairs))
                if report.violations:
                    click.echo(f"Seed {tried}: {report.violations[0].splitlines()[0]}")
                    if not keep_going:
                        pool.terminate()
                        sys.exit(_show(shrink(draw(tried))))
            if time.monotonic() > ends:
                break
        pool.close()
        pool.join()
    click.echo(f"From seed {first}: " + ", ".join(f"{n:,} {what}" for what, n in totals.items()))
    sys.exit(bool(totals["failures"]))


def _show(scenario: Scenario) -> bool:
    report = simulate(scenario)
    click.echo(f"--scenario '{msgspec.json.encode(scenario).decode()}'")
    for title, lines in [
        ("Calls", [f"{key} {request}" for request, key in report.calls]),
        ("Repairs", report.repairs),
        ("Violations", report.violations),
    ]:
        click.echo("\n  ".join([f"{title}:", *lines]))
    return bool(report.violations)


if __name__ == "__main__":
    main()
