"""This module defines the command `kapso deploy`."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from kapso.cli.options import AsJson, ConfigFile, Model, Quiet, option
from kapso.cli.output import show
from kapso.errors import InputError, KapsoError

if TYPE_CHECKING:
    from kapso.deployment.software import Software

_HEALTH_CHECK_SECONDS = 0.5


def deploy(
    solution_path: Annotated[
        Path, option("--solution-path DIR", "A campaign's folder, or any folder of code.")
    ],
    strategy: Annotated[
        str, option("--strategy NAME", "auto, local, docker, bentoml, langgraph or modal.")
    ] = "auto",
    inputs: Annotated[
        str | None, option("--input JSON", "Run once on this, or on @FILE, and stop.")
    ] = None,
    export: Annotated[
        Path | None, option("--export DIR", "Only write a project that runs without Kapso.")
    ] = None,
    env: Annotated[
        list[str] | None,
        option("--env NAME[=VALUE]", "For a secret, export it and give only its name."),
    ] = None,
    host: Annotated[
        str | None, option("--host ADDRESS", "Beyond loopback, set KAPSO_DEPLOY_TOKEN.")
    ] = None,
    port: Annotated[int | None, option("--port N", "By default a free one.")] = None,
    timeout: Annotated[float | None, option("--timeout SECONDS", "For each call.")] = None,
    base_image: Annotated[str | None, option("--base-image IMAGE", "For docker.")] = None,
    coding_agent: Annotated[
        str | None, option("-a --coding-agent NAME", "Writes a missing entry point.")
    ] = None,
    model: Model = None,
    no_sandbox: Annotated[bool, option("--no-sandbox", "Run it unconfined.")] = False,
    config: ConfigFile = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Serve a solution until Ctrl-C, run it once, or export it."""
    from kapso.config import load_config, read_config
    from kapso.deployment import deploying
    from kapso.deployment.serving.json_codec import to_json_data
    from kapso.status.console import Console

    if inputs is not None and export:
        raise InputError("--export runs nothing, so it takes no --input. Leave one out.")
    flags: dict[str, Any] = {"host": host, "port": port, "timeout_seconds": timeout}
    flags |= {"docker": base_image and {"base_image": base_image}}
    layer = {"deployment": {key: value for key, value in flags.items() if value is not None}}
    layers = [read_config(config) if config else {}, layer]
    layers += [{"sandbox": {"enabled": False}}] if no_sandbox else []
    settings = load_config(*layers, source="An option")
    options: dict[str, Any] = {"strategy": strategy, "coding_agent": coding_agent, "model": model}
    options |= {"env_vars": _env_vars(env or [], needs_values=not export), "quiet": quiet}
    if export:
        folder = Path(os.path.expanduser(export)).absolute()
        target = deploying.export(solution_path, settings, folder, **options)
        text = f"Wrote {folder}. Its README.md says how to run it."
        show({"strategy": target, "path": str(folder)}, text, as_json=as_json)
        return
    value = None if inputs is None else _parse_input(inputs)
    with deploying.deploy(solution_path, settings, **options) as software:
        if not quiet:
            software.follow_logs(Console(quiet=False).say)
        if inputs is None:
            _serve(software, as_json=as_json)
            return
        answer = to_json_data(software.run(value))
    if as_json or "output" in answer:
        text = json.dumps(answer.get("output"), ensure_ascii=False)
        show(answer, text if text.isprintable() else json.dumps(answer["output"]), as_json=as_json)
    if "error" in answer:
        raise KapsoError(answer["error"])


def _serve(software: "Software", *, as_json: bool) -> None:
    """Say where the software is served, and keep it running until Ctrl-C."""
    info = software.get_deployment_info()
    where = info["endpoint"] or f"as {info['name']}"
    with suppress(KeyboardInterrupt):
        # One line, which a script can read while the server runs.
        print(json.dumps(info) if as_json else f"Serving {where} until Ctrl-C.", flush=True)
        while True:
            time.sleep(_HEALTH_CHECK_SECONDS)
            if info["endpoint"]:
                software.is_healthy()  # which starts the server again, if it has ended


def _env_vars(given: list[str], *, needs_values: bool) -> dict[str, str]:
    """Read each `--env`. A name without a value takes the value from the environment."""
    variables = {}
    for name, equals, value in (each.partition("=") for each in given):
        if needs_values and not equals and name not in os.environ:
            raise InputError(f"--env {name}: there is no such variable. Export it first.")
        variables[name] = value if equals else os.environ.get(name, "")
    return variables


def _parse_input(text: str) -> Any:
    from kapso.user_files import read_user_text

    try:
        return json.loads(read_user_text(text[1:], "input file") if text[:1] == "@" else text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"""--input is not valid JSON ({error}). An example: '{{"data_path": "test.csv"}}'"""
        ) from None
