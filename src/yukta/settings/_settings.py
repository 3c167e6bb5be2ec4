"""Every setting, with its default and its meaning. The loader and the manual follow this file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
import platformdirs

from yukta.model import Invalid, Problem

from ._values import AnyText, Duration, Key, Pattern, Port, Positive, Processes, Size

MB = 1024**2
GB = 1024**3
MINUTE = 60.0
DAY = 86_400.0


def setting(default: Any = attrs.NOTHING, *, doc: str, secret: bool = False) -> Any:
    """A field that users can set. A callable default makes the value."""
    if callable(default):
        default = attrs.Factory(default)
    return attrs.field(default=default, repr=not secret, hash=False, metadata={"doc": doc})


def default_data_dir(environ: Mapping[str, str] = os.environ) -> Path:
    from_systemd = environ.get("STATE_DIRECTORY", "").partition(":")[0]
    return Path(from_systemd or platformdirs.user_data_dir("yukta", appauthor=False))


@attrs.frozen(kw_only=True)
class ServerSettings:
    address: str = setting("127.0.0.1", doc="Address to listen on")
    port: Port = setting(8080, doc="Port to listen on; 0 takes a free one")
    certfile: Path | None = setting(None, doc="Certificate chain in PEM, which turns TLS on")
    keyfile: Path | None = setting(None, doc="The certificate's private key in PEM")
    processes: Processes = setting(1, doc="Processes on the one port; `auto` is one for each core")
    peer_address: str | None = setting(
        None,
        doc="Where other servers reach this one; when unset, `server.address` or, if that is "
        "`0.0.0.0`, this machine's address on the way to the database",
    )
    peer_port: Port = setting(
        0, doc="Port for other servers, with the next for each further process; 0 takes a free one"
    )
    lease: Duration = setting(10.0, doc="Silence after which the others take a server's runs over")

    def __attrs_post_init__(self) -> None:
        if self.lease < 1:
            raise ValueError("the lease must be at least 1s")
        if (self.certfile is None) != (self.keyfile is None):
            raise ValueError("TLS needs both certfile and keyfile")


@attrs.frozen(kw_only=True)
class KeySettings:
    name: str = setting("unnamed", doc="Its commands are audited as `key:<name>`")
    key: Key = setting(doc="The key, or `sha256:` and its hash in hex", secret=True)
    role: Literal["VIEWER", "OPERATOR", "ADMIN"] = setting(
        "VIEWER", doc="What the key may do: `VIEWER`, `OPERATOR` or `ADMIN`"
    )
    sessions: tuple[str, ...] | None = setting(
        None, doc="The only sessions that the key reaches; when unset, all"
    )


@attrs.frozen(kw_only=True)
class McpSettings:
    api_key: Key | None = setting(
        None, doc="An `ADMIN` key that is valid on `/mcp` only", secret=True
    )


@attrs.frozen(kw_only=True)
class LimitSettings:
    max_body: Size = setting(MB, doc="Largest request body")


@attrs.frozen(kw_only=True)
class VariableSettings:
    allowed: tuple[str, ...] = setting((), doc="More `env` and `sys` names that workflows may read")


@attrs.frozen(kw_only=True)
class SpelSettings:
    max_length: Positive = setting(10_000, doc="Longest expression, in characters")


@attrs.frozen(kw_only=True)
class HttpSettings:
    allowed_hosts: tuple[str, ...] = setting(
        (), doc="The only hosts that nodes may call; when empty, any that is not link-local"
    )


@attrs.frozen(kw_only=True)
class ProcessSettings:
    allowed_commands: tuple[str, ...] = setting(
        (), doc="The only programs that workflows may run, spelled as they spell them; no shell"
    )
    allow_any: bool = setting(
        False, doc="Whether any program and the shell may run, while no commands are listed"
    )


@attrs.frozen(kw_only=True)
class ScriptSettings:
    timeout_ms: Positive = setting(10_000, doc="CPU time that a script gets, in milliseconds")
    max_memory: Size = setting(64 * MB, doc="Memory that a script gets")
    workers: Positive = setting(4, doc="Scripts that run at once, each in a process")


@attrs.frozen(kw_only=True)
class RateLimitSettings:
    openai: float = setting(0.0, doc="Requests a minute to OpenAI and its like; 0 is no limit")
    anthropic: float = setting(0.0, doc="Requests a minute to Anthropic; 0 is no limit")
    ollama: float = setting(0.0, doc="Requests a minute to Ollama; 0 is no limit")


@attrs.frozen(kw_only=True)
class LlmSettings:
    deny_input_patterns: tuple[Pattern, ...] = setting((), doc="A prompt that matches is refused")
    deny_output_patterns: tuple[Pattern, ...] = setting(
        (), doc="An answer that matches, or whose tool arguments do, is refused"
    )
    max_input_chars: int = setting(0, doc="Longest prompt, in characters; 0 is no limit")
    rate_limit: RateLimitSettings = RateLimitSettings()


@attrs.frozen(kw_only=True)
class McpClientSettings:
    allowed_tools: tuple[str, ...] = setting(
        (), doc="The only MCP tools that nodes may call; when empty, any"
    )
    max_argument_bytes: Size = setting(64 * 1024, doc="Largest arguments of a tool call, as JSON")
    deny_argument_patterns: tuple[Pattern, ...] = setting(
        (), doc="A tool call whose arguments match is refused"
    )


@attrs.frozen(kw_only=True)
class SessionMemorySettings:
    ttl: Duration = setting(0.0, doc="Idle time after which a conversation goes; 0 is never")


@attrs.frozen(kw_only=True)
class ExecutionSettings:
    max_concurrent: int = setting(0, doc="Active runs, on all servers; 0 is no limit")
    max_concurrent_per_workflow: int = setting(0, doc="Active runs of a workflow; 0 is no limit")
    max_concurrent_per_session: int = setting(0, doc="Active runs of a session; 0 is no limit")
    on_limit: Literal["QUEUE", "REJECT"] = setting(
        "QUEUE", doc="Whether a start past a limit waits (`QUEUE`) or is refused (`REJECT`)"
    )
    queue_capacity: int = setting(100, doc="Starts that may wait for a slot; 0 is no queue")
    queue_capacity_per_workflow: int = setting(
        0, doc="Starts that may wait for one workflow; 0 is no limit"
    )
    queue_timeout: Duration = setting(0.0, doc="Longest wait in the queue; 0 is no limit")
    park_after: Duration = setting(2.0, doc="Time that a run only waits before it leaves memory")
    shutdown_timeout: Duration | None = setting(
        None, doc="Time that calls in flight get at shutdown; when unset, their own timeout"
    )


@attrs.frozen(kw_only=True)
class StopSettings:
    drain_timeout: Duration = setting(30.0, doc="Time that a draining run gets to finish")


@attrs.frozen(kw_only=True)
class SessionSettings:
    store_type: Literal["file", "postgres", "in-memory"] = setting(
        "file", doc="Where everything is kept: `file` (SQLite), `postgres` or `in-memory`"
    )
    execution_timeout_seconds: float = setting(
        0.0, doc="Deadline of a run whose workflow sets none; 0 is no deadline"
    )


@attrs.frozen(kw_only=True)
class StartSettings:
    idempotency_ttl: Duration = setting(
        DAY, doc="How long an `Idempotency-Key` holds after its run has ended"
    )


@attrs.frozen(kw_only=True)
class RecoverySettings:
    mode: Literal["safe", "manual", "always"] = setting(
        "safe",
        doc="Unfinished runs that go on at boot: those with no call in doubt (`safe`), "
        "none (`manual`) or all (`always`)",
    )


@attrs.frozen(kw_only=True)
class RetentionSettings:
    max_age: Duration = setting(30 * DAY, doc="Age at which an ended run is removed")
    max_size: Size = setting(10 * GB, doc="Size of the store above which the oldest ended runs go")
    max_node_output: Size = setting(
        64 * MB, doc="Recorded output kept per node, and log kept per run"
    )
    max_results: Size = setting(GB, doc="Results kept per run")


@attrs.frozen(kw_only=True)
class RuleSettings:
    file: Path | None = setting(None, doc="File of supervisor rules")


@attrs.frozen(kw_only=True)
class SupervisorSettings:
    max_commands_per_second: Positive = setting(20, doc="Commands that one supervisor may send")
    dry_run: bool = setting(False, doc="Whether supervisors' commands are only recorded")
    rules: RuleSettings = RuleSettings()


@attrs.frozen(kw_only=True)
class WorkerSettings:
    token: Key | None = setting(
        None, doc="The secret that workers show; a server accepts none without it", secret=True
    )
    lease: Duration = setting(15.0, doc="Silence after which the server gives a worker up")
    control_plane: tuple[str, ...] = setting((), doc="The servers that a worker dials, in turn")
    id: str | None = setting(None, doc="A worker's name; when unset, its host name and process id")
    pools: tuple[str, ...] = setting(("default",), doc="The pools that a worker serves")
    plugin_types: tuple[str, ...] = setting((), doc="The only node types that a worker runs")
    capacity: Positive = setting(4, doc="Attempts that a worker makes at once")
    drain_timeout: Duration = setting(30.0, doc="Time that a stopping worker's attempts get")

    def __attrs_post_init__(self) -> None:
        if self.lease < 1:
            raise ValueError("the lease must be at least 1s")


@attrs.frozen(kw_only=True)
class LoggingSettings:
    level: Literal["DEBUG", "INFO", "WARN", "ERROR"] = setting(
        "INFO", doc="Least level in the server's log: `DEBUG`, `INFO`, `WARN` or `ERROR`"
    )
    format: Literal["text", "json"] = setting("text", doc="The server's log as `text` or `json`")


@attrs.frozen(kw_only=True)
class TracingSettings:
    endpoint: str | None = setting(
        None, doc="OTLP/HTTP address for traces, such as `http://localhost:4318/v1/traces`"
    )


@attrs.frozen(kw_only=True)
class Settings:
    """All that an operator can set. Durations are in seconds and sizes in bytes."""

    server: ServerSettings = ServerSettings()
    limits: LimitSettings = LimitSettings()
    api_key: Key | None = setting(None, doc="An `ADMIN` key for REST and MCP", secret=True)
    api_keys: tuple[KeySettings, ...] = setting((), doc="Named keys")
    mcp: McpSettings = McpSettings()
    allowed_hosts: tuple[str, ...] = setting((), doc="More `Host` values that the server accepts")
    allowed_origins: tuple[str, ...] = setting(
        (), doc="More `Origin` values that the server accepts"
    )
    variables: VariableSettings = VariableSettings()
    var: Mapping[str, AnyText] = setting(
        dict, doc="A value that workflows read as `${sys.yukta.var.<name>}`"
    )
    spel: SpelSettings = SpelSettings()
    http: HttpSettings = HttpSettings()
    process: ProcessSettings = ProcessSettings()
    script: ScriptSettings = ScriptSettings()
    llm: LlmSettings = LlmSettings()
    mcp_client: McpClientSettings = McpClientSettings()
    session_memory: SessionMemorySettings = SessionMemorySettings()
    execution: ExecutionSettings = ExecutionSettings()
    stop: StopSettings = StopSettings()
    session: SessionSettings = SessionSettings()
    start: StartSettings = StartSettings()
    data_dir: Path = setting(
        default_data_dir,
        doc="Folder of the `file` store; when unset, systemd's state directory or else the "
        "user's data folder",
    )
    database_url: str | None = setting(
        None, doc="PostgreSQL database, which then replaces the `file` store", secret=True
    )
    recovery: RecoverySettings = RecoverySettings()
    retention: RetentionSettings = RetentionSettings()
    supervisor: SupervisorSettings = SupervisorSettings()
    workers: WorkerSettings = WorkerSettings()
    clusters: Mapping[str, str] = setting(
        dict, doc="Address of the Dask scheduler that serves the pool `<name>`"
    )
    logging: LoggingSettings = LoggingSettings()
    tracing: TracingSettings = TracingSettings()

    def __attrs_post_init__(self) -> None:
        if self.database_url and self.session.store_type == "file":
            object.__setattr__(self, "session", attrs.evolve(self.session, store_type="postgres"))
        if self.session.store_type == "postgres" and not self.database_url:
            problem = Problem("yukta.database-url", "is required by the postgres store")
            raise Invalid("The settings are invalid", [problem])

    def can_serve(self, pool: str) -> bool:
        return self.workers.token is not None or pool in self.clusters
