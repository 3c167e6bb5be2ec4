"""`yukta run`."""

import signal
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import trio

from yukta import commands
from yukta._plugins import load_plugins
from yukta.engine import Review
from yukta.expressions import load_credentials
from yukta.graph import Registry
from yukta.model import Session, Workflow, did_you_mean, quoted
from yukta.settings import Settings
from yukta.supervisors import Watcher, reviewer
from yukta.telemetry import observed_engine

from ._attendant import Attendant
from ._documents import Input
from ._doubts import Settlements, doubt_options
from ._job import Job
from ._local import Configurable, config_option, plugin_option, private_settings
from ._output import say
from ._payload import payload_options, read_payload


@click.command(cls=Configurable)
@click.argument("file", type=click.Path(allow_dash=True))
@click.option("--workflow", metavar="ID", help="Which to run, if the file has several.")
@payload_options
@click.option(
    "--data-dir",
    type=click.Path(path_type=Path),
    help="Keep the run in this folder. After a crash, the same command continues it.",
)
@click.option(
    "--recover",
    is_flag=True,
    help="Continue the folder's aborted run. It repeats the calls in doubt that you do not settle.",
)
@doubt_options
@plugin_option
@config_option
def run(
    file: str,
    workflow: str | None,
    payload: str | None,
    payload_file: str | None,
    data_dir: Path | None,
    recover: bool,
    settlements: Settlements,
    plugins: tuple[str, ...],
    config: Path | None,
    assigned: dict[str, str],
) -> None:
    """Run a workflow with no server, and print each result as a line of JSON.

    Progress and questions go to standard error. The exit code is 0 only if the run succeeds.

    \b
    Examples:
      yukta run greeting.json --payload '{"name": "Ada"}'
      yukta run orders.yaml --workflow import --payload-file today.json > imported.jsonl
    """
    if settlements.are_given and not recover:
        raise click.UsageError("--doubts, --doubt and --result go with --recover.")
    start_payload = read_payload(payload, payload_file)
    document = Input.named(file)
    load_credentials()
    loaded = load_plugins(plugins)
    registry = loaded.registry()
    with ExitStack() as held:
        folder = data_dir or Path(held.enter_context(TemporaryDirectory(prefix="yukta-")))
        settings = private_settings(folder, assigned, config)
        session, warnings = document.check(registry, settings)
        for warning in warnings:
            say(str(warning), label="warning")
        job = Job(document.session, _choose(session, workflow), start_payload, recover, settlements)
        trio.run(_run, settings, registry, [*loaded.instances(Watcher), _one_run], job)


def _choose(session: Session, wanted: str | None) -> Workflow:
    workflows = session.workflows
    if wanted is None and len(workflows) == 1:
        return next(iter(workflows.values()))
    if wanted in workflows:
        return workflows[wanted]
    fault = (
        "The file has several workflows"
        if wanted is None
        else f"The file has no workflow {quoted(wanted)}{did_you_mean(wanted, workflows)}"
    )
    raise click.UsageError(f"{fault}\nChoose with --workflow: {', '.join(workflows)}")


@reviewer("yukta-run")
async def _one_run(review: Review) -> str | None:
    """The command ends with its run, and would cut a further one off midway."""
    reruns = commands.Restart | commands.RestartFromNode | commands.Retry | commands.RetryNode
    if not isinstance(review.command, reruns):
        return None
    reason = f"{review.actor} asked for another run, which only a server starts"
    say(reason, label="warning")
    return reason


async def _run(settings: Settings, registry: Registry, watchers: list[Watcher], job: Job) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with observed_engine(settings, registry, watchers) as supervision:
            engine = supervision.engine
            await Attendant(engine, await job.begin(engine)).see_through(signals)
