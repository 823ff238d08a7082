"""The runner starts an outside program in the sandbox, meters it, and retries what may pass."""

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
TRIES_WHEN_UNREACHABLE, TRIES_AT_INTERNAL_ERRORS = 3, 9
_LIKELY_FILES = 8
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")


class ProgramAgent(ABC):
    """The base of the agents that are outside programs.

    A subclass, called an adapter, says how to start its program (`command`) and what each line of
    the output means (`read`).
    """

    name: ClassVar[str]
    """The agent's name in flags and in the config. `title` is its name in messages."""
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
        """Return the path of the program, or None if it is not installed."""
        found = shutil.which(os.path.expanduser(cls._settings(settings).path or cls.executable))
        return Path(os.path.abspath(found)) if found else None

    @classmethod
    @abstractmethod
    def signed_in(cls) -> str | None:
        """Say how the program will sign in, as in "with X_API_KEY". Return None if it cannot.

        This must be quick, and must never return a secret.
        """

    @classmethod
    def has_own_sign_in(cls) -> bool:
        """Return whether the user has signed in to this very program. An API key does not count."""
        return False

    def find_sign_in(self) -> SignIn | None:
        """Return the stored sign-in that the program's runs need, if any."""
        return None

    def default_model(self) -> str | None:
        """Return the model to use without `--model`. None leaves the choice to the program."""
        return None

    @abstractmethod
    def command(self, run: Run) -> Invocation:
        """Say how to start the program. This is called each time, and may write `run.folder`."""

    @abstractmethod
    def read(self, line: str, run: Run) -> None:
        """Update `run` from one line of standard output, whose secrets are already redacted."""

    def belongs_in_transcript(self, line: str) -> bool:
        """Return whether to keep a line of standard output in the transcript."""
        return True

    def conclude(self, run: Run, ended: Exit | None) -> None:  # noqa: B027
        """Update `run` once the program has ended. `ended` is None if Kapso ended it."""

    def lend_sign_in(self, run: Run, shell: Shell) -> AbstractAsyncContextManager[Path | None]:
        """Lend the sign-in for one start. The context gives a folder that the program may write."""
        return self.sign_in.lend(shell.sandbox) if self.sign_in else nullcontext()

    def priced(self) -> bool:
        """Return whether the model's price is known, which a cost budget needs."""
        return self.model is not None and self._tariff(self.model).priced

    def price(
        self, model: str, input_tokens: int, output_tokens: int, read: int = 0, written: int = 0
    ) -> Usage:
        """Price one model call. `input_tokens` includes those `read` or `written` in a cache."""
        from genai_prices import Usage as Tokens

        counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        tokens = Tokens(**counts, cache_read_tokens=read, cache_write_tokens=written)
        return Usage(model_calls=1, **counts, cost_usd=self._tariff(model).cost(tokens))

    def has_own_price(self, model: str) -> bool:
        """Return whether the user's config prices `model`, overriding the program's figure."""
        return self._tariff(model).override.input_price is not None

    async def run(self, task: Task) -> Report:
        serving = task.serve_tools() if self.speaks_mcp else nullcontext()
        async with serving as tools, _private_folder(task.shell) as folder:
            prompt = macros(__package__, "prompts.md.j2").task(task.brief.render(code=False), tools)
            run = Run(
                prompt,
                task.worktree,
                folder,
                task.meter,
                task_id=task.id,
                tools=tools,
                dollars=task.dollars,
                files=list(islice(task.brief.ranking.editable(), _LIKELY_FILES)),
                evaluator_file=task.brief.evaluator_file,
                announce=task.announce,
                confined=task.shell.sandbox.settings.enabled,
            )
            if tools:
                task.shell.sandbox.keep_secret(tools.token)
            await self._run_with_retries(run, task.shell, task.transcribe)
        text = task.shell.sandbox.redact(run.text).strip()
        idea = one_line(without_closing_lines(text).strip().partition("\n")[0], 200).strip("#* ")
        if not run.finished:
            idea = f"Stopped at its share of the budget. {idea}".strip()
        return Report(idea or f"Ran {self.title}", text=text)

    async def answer(self, prompt: str, shell: Shell, meter: Meter) -> str:
        return (await self._ask(prompt, shell, meter)).text

    async def search_web(self, prompt: str, shell: Shell, meter: Meter) -> WebSearch:
        """Answer `prompt` with the program's search tool. Call this only if `searches_web`."""
        run = await self._ask(prompt, shell, meter, web=True)
        return WebSearch(run.text, run.found)

    async def _ask(self, prompt: str, shell: Shell, meter: Meter, web: bool = False) -> Run:
        async with _private_folder(shell) as folder:
            confined = shell.sandbox.settings.enabled
            run = Run(prompt, shell.worktree, folder, meter, web=web, confined=confined)
            await self._run_with_retries(run, shell, lambda line: None)
        if not run.finished:
            raise OutOfBudget(f"The budget ran out before {self.title} had answered.")
        run.text = shell.sandbox.redact(run.text)
        return run

    async def _run_with_retries(
        self, run: Run, shell: Shell, transcribe: Callable[[str], None]
    ) -> None:
        """Start the program again and again, until it has finished or used up the budget."""
        run.meter.approve()
        failures = 0
        while True:
            calls, renewals = run.usage.model_calls, self._renewals()
            failure = await self._start(run, shell, transcribe)
            self._answered |= bool(run.usage.model_calls or (failure and failure.limited))
            if failure is None:
                return
            failures = 1 if run.usage.model_calls > calls else failures + 1
            # Of two runs that refresh at once one is refused, and can use the other's tokens.
            if not (failure.refused and failures <= 2 and self._renewals() > renewals):
                await self._wait_or_raise(failure, failures, run, shell)
            if not _has_budget(run):
                return
            if run.session:
                run.prompt = macros(__package__, "prompts.md.j2").go_on()

    def _renewals(self) -> int:
        return self.sign_in.renewals if self.sign_in else 0

    async def _start(
        self, run: Run, shell: Shell, transcribe: Callable[[str], None]
    ) -> Failure | None:
        """Run the program once. Return its failure, or None if it finished or ran out of budget."""
        run.finished, run.failure, ended = False, None, None
        run.announce_step("starting", self.title)
        try:
            async with self.lend_sign_in(run, shell) as run.sign_in_folder:
                with suppress(StopProgram):
                    ended = await self._execute(run, shell, transcribe)
        except CannotStart as error:
            raise AgentUnavailable(f"{error} Reinstall {self.title}: {self.install}") from None
        finally:
            with self._reading_output():
                self.conclude(run, ended)
        for line in ended.stderr.splitlines() if ended else ():
            transcribe(line)
        if ended and ended.overrun:
            raise AgentCrashed(f"{self.title} was ended: {ended.overrun}.")
        # Programs exit with 0 after failing, so their last event has to agree.
        if ended and not run.failure and (ended.status or not run.finished):
            stderr = ended.stderr[-400:]
            return Failure(f"it stopped short, with exit status {ended.status}. {stderr}")
        return run.failure

    async def _execute(self, run: Run, shell: Shell, transcribe: Callable[[str], None]) -> Exit:
        """Run the program's process, and pass each line of its output to the adapter."""

        def on_line(line: str) -> None:
            if self.belongs_in_transcript(line):
                transcribe(line)
            calls = run.usage.model_calls
            with self._reading_output():
                self.read(line, run)
            over = run.finished or run.failure
            if run.usage.model_calls > calls and not over and not _has_budget(run):
                raise StopProgram

        command = self.command(run)
        shell.sandbox.keep_secret(*(pair[1] for pair in command.env.items() if is_secret(*pair)))
        own = self._settings(self.setup.settings).arguments
        return await shell.run(
            [str(self.path), *command.arguments, *own, *command.last],
            stdin=command.stdin,
            env={**_environment(run), **command.env},
            read=[*shell.sandbox.installation(self.path), *command.read],
            write=[run.folder, *filter(None, [run.sign_in_folder])],
            keys=(*self.keys, *_PROXIES),
            online=True,
            on_line=on_line,
        )

    @contextmanager
    def _reading_output(self) -> Iterator[None]:
        """Report unexpected output as a crash. Programs change it from one version to the next."""
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise AgentCrashed(
                f"The output of {self.title} cannot be read ({error!r}). Try another version of it."
            ) from error

    async def _wait_or_raise(self, failure: Failure, failures: int, run: Run, shell: Shell) -> None:
        """Wait before the next try, or raise if waiting will not help."""
        message = one_line(shell.sandbox.redact(failure.message), 600).rstrip(".")
        if failure.refused:
            raise AgentUnavailable(f"{self.title} is unavailable ({message}). {self.sign_in_help}")
        lasting = failure.internal and failures >= TRIES_AT_INTERNAL_ERRORS
        if lasting or not (failure.limited or failure.outage or failure.unreachable):
            raise AgentCrashed(f"{self.title} failed: {message}")
        if not self._answered and failures >= TRIES_WHEN_UNREACHABLE and failure.unreachable:
            raise AgentUnavailable(
                f"{self.title} cannot reach its API ({message}). Check the network and the address."
            )
        backoff = min(LONGEST_WAIT, FIRST_WAIT * 2 ** min(failures - 1, 10))
        seconds = max(backoff, (failure.retry_at or 0) - time.time())
        cause = "has reached a limit" if failure.limited else "cannot get an answer"
        until = time.strftime("%a %H:%M:%S", time.localtime(time.time() + seconds))
        with run.meter.resting(f"{self.title} {cause} ({message}); trying again {until}"):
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
        users = os.getenv("no_proxy") or os.getenv("NO_PROXY")
        direct = f"{users},127.0.0.1" if users else "127.0.0.1"
        env |= {TOKEN_VARIABLE: run.tools.token, "NO_PROXY": direct, "no_proxy": direct}
    return env


def _has_budget(run: Run) -> bool:
    try:
        run.meter.approve()
    except OutOfBudget:
        return False
    return not run.spent_its_share
