"""Runs an outside program confined, meters it, and decides what its ending means."""

import asyncio
import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import cache
from itertools import islice
from pathlib import Path
from typing import ClassVar

from kapso.agents.base import AgentSetup, Report, Task
from kapso.agents.programs.run import TOKEN_VARIABLE, Failure, Invocation, Run, StopProgram
from kapso.agents.programs.sign_in import SignIn
from kapso.brief.agent_report import without_closing_lines
from kapso.config import AgentSettings, ProgramSettings
from kapso.errors import AgentCrashed, AgentUnavailable, InputError, OutOfBudget
from kapso.models.client import WebSearch
from kapso.models.prices import Pricing
from kapso.models.providers import HOSTED, Endpoint
from kapso.models.usage import Meter, Usage
from kapso.runtime.process import CannotStart, Exit
from kapso.runtime.redaction import is_secret
from kapso.runtime.sandbox import Shell
from kapso.runtime.scratch import remove_folder
from kapso.text import macros, one_line

FIRST_WAIT, LONGEST_WAIT = 2.0, 300.0
TRIES_AT_A_SILENT_ADDRESS, TRIES_AT_INTERNAL_ERRORS = 3, 9
_LIKELY_FILES = 8
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")


class ProgramAgent(ABC):
    """An adapter says how to start its program and what each line of its output means."""

    name: ClassVar[str]
    title: ClassVar[str]
    executable: ClassVar[str]
    install: ClassVar[str]
    """The command that installs it."""
    sign_in_help: ClassVar[str]
    """A sentence on how to give it a key or sign it in."""
    provider: str
    """Whose model it calls. An adapter that serves several sets this from `model_name`."""
    keys: tuple[str, ...]
    """Prefixes of the secret variables that it gets. Its commands see them too, so be exact."""
    speaks_mcp: ClassVar[bool] = True
    searches_web: ClassVar[bool] = False

    def __init__(self, setup: AgentSetup) -> None:
        path = self.locate(setup.settings)
        if path is None:
            raise InputError(
                f"{self.title} is not installed. Run: {self.install}\n"
                f"If it lies outside PATH, set agents.programs.{self.name}.path in the config."
            )
        self.path, self.setup = path, setup
        named = (setup.model_name or "").removeprefix(f"{self.provider}:")
        self.model = named or self.default_model()
        self.sign_in = self.find_sign_in()
        self._answered = False
        self._tariff = cache(self._find_tariff)
        if setup.cost_budget and not self.priced():
            raise InputError(
                f"The price of {self.model or f'the default model of {self.title}'} is unknown, so "
                "a cost budget cannot be kept. Name a listed model with --model, set input_price "
                f"and output_price under models.overrides.{self.provider}:{self.model or 'MODEL'} "
                "in the config, or drop the budget."
            )

    @classmethod
    def locate(cls, settings: AgentSettings) -> Path | None:
        found = shutil.which(os.path.expanduser(cls._settings(settings).path or cls.executable))
        return Path(os.path.abspath(found)) if found else None

    @classmethod
    @abstractmethod
    def signed_in(cls) -> str | None:
        """How it will sign in, as in "with X_API_KEY", or None. Quick, and never a secret."""

    @classmethod
    def has_own_sign_in(cls) -> bool:
        """The user has signed this very program in; a provider's key does not count."""
        return False

    def find_sign_in(self) -> SignIn | None:
        """The stored sign-in that its runs need, if any."""
        return None

    def default_model(self) -> str | None:
        """Without `--model`. None leaves the choice to the program."""
        return None

    @abstractmethod
    def command(self, run: Run) -> Invocation:
        """Called before each start. It may write files into `run.folder`."""

    @abstractmethod
    def read(self, line: str, run: Run) -> None:
        """Enters a line of standard output, without secrets, into `run`."""

    def worth_keeping(self, line: str) -> bool:
        """Whether a line of standard output belongs in the transcript."""
        return True

    def conclude(self, run: Run, ended: Exit | None) -> None:  # noqa: B027
        """Called after each start, however it ended. `ended` is None if Kapso ended it."""

    def lend_sign_in(self, run: Run, shell: Shell) -> AbstractAsyncContextManager[Path | None]:
        """Open around each start. Gives a further folder that the program may write."""
        return self.sign_in.lend(shell.sandbox) if self.sign_in else nullcontext()

    def priced(self) -> bool:
        return self.model is not None and self._tariff(self.model).priced

    def price(
        self, model: str, input_tokens: int, output_tokens: int, read: int = 0, written: int = 0
    ) -> Usage:
        """One model call. `input_tokens` includes those `read` from and `written` to a cache."""
        from genai_prices import Usage as Tokens

        counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        tokens = Tokens(**counts, cache_read_tokens=read, cache_write_tokens=written)
        return Usage(model_calls=1, **counts, cost_usd=self._tariff(model).cost(tokens))

    def has_own_price(self, model: str) -> bool:
        """The user's config prices `model`, which then beats the program's own figure."""
        return self._tariff(model).override.input_price is not None

    async def run(self, task: Task) -> Report:
        serving = task.serve_tools() if self.speaks_mcp else nullcontext()
        async with serving as tools, _private_folder(task.shell) as folder:
            prompt = macros(__package__, "prompts.md.j2").task(task.brief.render(code=False), tools)
            run = Run(prompt, task.worktree, folder, task.meter, task.id, tools, task.dollars)
            run.files = list(islice(task.brief.ranking.editable(), _LIKELY_FILES))
            run.announce = task.announce
            if tools:
                task.shell.sandbox.keep_secret(tools.token)
            await self._see_through(run, task.shell, task.transcribe)
        text = task.shell.sandbox.redact(run.text).strip()
        idea = one_line(without_closing_lines(text).strip().partition("\n")[0], 200).strip("#* ")
        if not run.finished:
            idea = f"Stopped at its share of the budget. {idea}".strip()
        return Report(idea or f"Ran {self.title}", text=text)

    async def answer(self, prompt: str, shell: Shell, meter: Meter) -> str:
        return (await self._consult(prompt, shell, meter)).text

    async def search_web(self, prompt: str, shell: Shell, meter: Meter) -> WebSearch:
        """An answer with the program's search tool at hand. Only if `searches_web`."""
        run = await self._consult(prompt, shell, meter, web=True)
        return WebSearch(run.text, run.found)

    async def _consult(self, prompt: str, shell: Shell, meter: Meter, web: bool = False) -> Run:
        async with _private_folder(shell) as folder:
            run = Run(prompt, shell.worktree, folder, meter, web=web)
            await self._see_through(run, shell, lambda line: None)
        if not run.finished:
            raise OutOfBudget(f"The budget ran out before {self.title} had answered.")
        run.text = shell.sandbox.redact(run.text)
        return run

    async def _see_through(self, run: Run, shell: Shell, transcribe: Callable[[str], None]) -> None:
        """Returns when the program has finished, or has used up the budget."""
        run.meter.approve()
        run.confined, failures = shell.sandbox.settings.enabled, 0
        while True:
            calls, renewals = run.usage.model_calls, self._renewals()
            failure = await self._start(run, shell, transcribe)
            self._answered |= bool(run.usage.model_calls or (failure and failure.limited))
            if failure is None:
                return
            failures = 1 if run.usage.model_calls > calls else failures + 1
            # Of two runs that refresh at once one is refused, and can use the other's tokens.
            if not (failure.refused and failures <= 2 and self._renewals() > renewals):
                await self._wait_out(failure, failures, run, shell)
            if not _affordable(run):
                return
            if run.session:
                run.prompt = macros(__package__, "prompts.md.j2").go_on()

    def _renewals(self) -> int:
        return self.sign_in.renewals if self.sign_in else 0

    async def _start(
        self, run: Run, shell: Shell, transcribe: Callable[[str], None]
    ) -> Failure | None:
        run.finished, run.failure, ended = False, None, None
        run.doing("starting", self.title)
        try:
            async with self.lend_sign_in(run, shell) as run.lent:
                with suppress(StopProgram):
                    ended = await self._execute(run, shell, transcribe)
        except CannotStart as error:
            raise AgentUnavailable(f"{error} Reinstall {self.title}: {self.install}") from None
        finally:
            with self._reading():
                self.conclude(run, ended)
        for line in ended.stderr.splitlines() if ended else ():
            transcribe(line)
        if ended and ended.overrun:
            raise AgentCrashed(f"{self.title} was ended: {ended.overrun}.")
        return run.failure or (_crash(ended, run) if ended else None)

    async def _execute(self, run: Run, shell: Shell, transcribe: Callable[[str], None]) -> Exit:
        def on_line(line: str) -> None:
            if self.worth_keeping(line):
                transcribe(line)
            calls = run.usage.model_calls
            with self._reading():
                self.read(line, run)
            over = run.finished or run.failure
            if run.usage.model_calls > calls and not over and not _affordable(run):
                raise StopProgram

        command = self.command(run)
        shell.sandbox.keep_secret(*(pair[1] for pair in command.env.items() if is_secret(*pair)))
        own = self._settings(self.setup.settings).arguments
        return await shell.run(
            [str(self.path), *command.arguments, *own, *command.last],
            stdin=command.stdin,
            env={**_environment(run), **command.env},
            read=[*shell.sandbox.installation(self.path), *command.read],
            write=[run.folder, *filter(None, [run.lent])],
            keys=(*self.keys, *_PROXIES),
            online=True,
            on_line=on_line,
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Programs change their output from one version to the next."""
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise AgentCrashed(
                f"The output of {self.title} cannot be read ({error!r}). Try another version of it."
            ) from error

    async def _wait_out(self, failure: Failure, failures: int, run: Run, shell: Shell) -> None:
        """Raises if waiting will not help."""
        words = one_line(shell.sandbox.redact(failure.message), 600).rstrip(".")
        if failure.refused:
            raise AgentUnavailable(f"{self.title} is unavailable ({words}). {self.sign_in_help}")
        lasting = failure.internal and failures >= TRIES_AT_INTERNAL_ERRORS
        if lasting or not (failure.limited or failure.outage or failure.silent):
            raise AgentCrashed(f"{self.title} failed: {words}")
        if not self._answered and failures >= TRIES_AT_A_SILENT_ADDRESS and failure.silent:
            raise AgentUnavailable(
                f"{self.title} cannot reach its API ({words}). Check the network and the address."
            )
        backoff = min(LONGEST_WAIT, FIRST_WAIT * 2 ** min(failures - 1, 10))
        seconds = max(backoff, (failure.retry_at or 0) - time.time())
        cause = "has reached a limit" if failure.limited else "cannot get an answer"
        until = time.strftime("%a %H:%M:%S", time.localtime(time.time() + seconds))
        with run.meter.resting(f"{self.title} {cause} ({words}); trying again {until}"):
            await asyncio.sleep(seconds)

    def _find_tariff(self, model: str) -> Pricing:
        service = HOSTED.get(self.provider)
        endpoint = Endpoint(self.provider, model, url=service.url if service else "")
        return Pricing(endpoint, self.setup.models)

    @classmethod
    def _settings(cls, settings: AgentSettings) -> ProgramSettings:
        return settings.programs.get(cls.name, ProgramSettings())


@asynccontextmanager
async def _private_folder(shell: Shell) -> AsyncIterator[Path]:
    folder = shell.sandbox.runner.scratch_path()
    folder.mkdir()
    try:
        yield folder
    finally:
        remove_folder(str(folder))


def _environment(run: Run) -> dict[str, str]:
    env = {} if run.task_id is None else {"KAPSO_EXPERIMENT": str(run.task_id)}
    if run.tools:
        # A proxy cannot reach our loopback.
        direct = ",".join(
            filter(None, [os.getenv("no_proxy") or os.getenv("NO_PROXY"), "127.0.0.1"])
        )
        env |= {TOKEN_VARIABLE: run.tools.token, "NO_PROXY": direct, "no_proxy": direct}
    return env


def _affordable(run: Run) -> bool:
    try:
        run.meter.approve()
    except OutOfBudget:
        return False
    return not run.spent_its_share


def _crash(ended: Exit, run: Run) -> Failure | None:
    """Programs exit with 0 after failing, so their last event has to agree."""
    if run.finished and not ended.status:
        return None
    return Failure(f"it stopped short, with exit status {ended.status}. {ended.stderr[-400:]}")
