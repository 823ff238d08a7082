"""These functions check the arguments of `evolve`, and make a `Launch` of them."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec
from pydantic import ValidationError

from kapso.config import BudgetSettings, Config, load_config
from kapso.contract.flags import parse_constraint
from kapso.contract.terms import Baseline
from kapso.errors import InputError
from kapso.evolve_options import OPTIONS, is_list
from kapso.journal.launch import AgentChosen, Launch
from kapso.runtime.redaction import without_credentials
from kapso.text import is_text
from kapso.workspace.environment import private_folder
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.patterns import leads_to_data
from kapso.workspace.snapshot import digest, is_url

NO_CLUSTER = "off"


def given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that the caller set, as plain values with absolute paths."""
    passed: dict[str, Any] = {}
    for name, value in arguments.items():
        if _left_out(name, value):
            continue
        if is_list(name):
            items = value if isinstance(value, list | tuple | set) else [value]
            passed[name] = tuple(_located(name, _text(item)) for item in items)
        elif isinstance(value, str | os.PathLike):
            passed[name] = _located(name, os.fspath(value))
        else:
            passed[name] = value
    if isinstance(passed.get("goal"), str):
        passed["goal"] = passed["goal"].strip()
    return passed


def new_launch(passed: Mapping[str, Any]) -> Launch:
    """Return the launch of a new campaign, or raise `InputError`."""
    if not passed.get("goal"):
        raise InputError(
            'Give a goal that can be scored, such as -g "Reduce RMSE below 0.1". '
            "Or run `kapso init` in your repository."
        )
    launch = _validated(passed)
    _check_commands(launch)
    if launch.initial_repo and not launch.eval_dir:
        launch = launch.model_copy(update={"eval_dir": _inherited(Path(launch.initial_repo))})
    for folder in filter(None, (launch.eval_dir, launch.holdout_dir)):
        _check_private(Path(folder))
    if launch.holdout_dir and launch.holdout_dir in (
        launch.eval_dir,
        launch.initial_repo,
        launch.data_dir,
    ):
        raise InputError("holdout_dir must be a folder of its own, which no agent sees.")
    return launch.model_copy(update={"digests": _digests(launch)})


def _check_commands(launch: Launch) -> None:
    if launch.bench_command is None:
        return
    if not launch.bench_command.strip():
        raise InputError("--bench-command is empty. Give the command to time.")
    if not launch.initial_repo:
        raise InputError("--bench-command needs code to time. Name it, as in --initial-repo .")
    if launch.eval_command or launch.iteration_evaluator:
        raise InputError(
            "--bench-command has Kapso time a command, and takes the place of an evaluator. "
            "Drop either it, or --eval-command and iteration_evaluator."
        )


def resumed_launch(
    earlier: Launch, chosen: AgentChosen | None, passed: Mapping[str, Any]
) -> Launch:
    """Return the launch of a resume. What is left out comes from `earlier`.

    Raises `InputError` that names each option which may not change, and has.
    """
    sums = {
        name: tuple(dict.fromkeys([*getattr(earlier, name), *passed.get(name, ())]))
        for name, option in OPTIONS.items()
        if option.adds_up and not option.fixed
    }
    launch = _validated({**earlier.model_dump(), **passed, **sums})
    fixed = (name for name, option in OPTIONS.items() if option.fixed)
    differing = [name for name in fixed if getattr(launch, name) != getattr(earlier, name)]
    if not differing and _mode_name(launch) != _mode_name(earlier):
        differing.append("mode")
    if launch.coding_agent not in (
        earlier.coding_agent,
        "auto",
        chosen.agent if chosen else launch.coding_agent,
    ):
        differing.append("coding_agent")
    now = _digests(launch)
    # The public part of eval_dir is frozen in git, so it only matters if it is passed again.
    compared = ["eval_dir/private", "holdout_dir", *passed.keys() & {"eval_dir"}]
    differing += [name for name in compared if now.get(name) != earlier.digests.get(name)]
    if differing:
        raise InputError(
            f"Cannot resume with a different {', '.join(differing)}. Leave it out, or put it back "
            "as it was at the launch, or start a new campaign in another folder."
        )
    return launch


def settings_of(launch: Launch) -> Config:
    """Return the packaged config, with the user's laid over it and the options over both."""
    config = load_config(launch.config)
    limits = launch.model_dump(include=set(BudgetSettings.model_fields), exclude_none=True)
    sandbox = config.sandbox
    flags = {
        "budget": limits,
        "evaluation": {"timeout_seconds": launch.eval_timeout or config.evaluation.timeout_seconds},
        "sandbox": {
            "enabled": sandbox.enabled and not launch.no_sandbox,
            "network": sandbox.network and not launch.no_network,
            "allow_read": sandbox.allow_read + launch.allow_read,
            "allow_write": sandbox.allow_write + launch.allow_write,
            "pass_env": sandbox.pass_env + launch.pass_env,
        },
    }
    config = load_config(launch.config, flags)
    total, reserve = config.budget.time_budget_minutes, config.budget.finalization_reserve_minutes
    if total and reserve and reserve >= total:
        raise InputError(
            f"finalization_reserve_minutes ({reserve:g}) leaves nothing of time_budget_minutes "
            f"({total:g}). Make the reserve smaller."
        )
    if launch.no_network and not config.sandbox.enabled:
        raise InputError("--no-network needs the sandbox. Drop it, or drop --no-sandbox.")
    return config


def _inherited(repository: Path) -> str | None:
    """Return the repository's own evaluation folder. It may not link to one of the user's."""
    folder = repository / EVALUATION_DIR
    for path in (folder, folder / "private"):
        if path.is_dir() and not path.resolve().is_relative_to(repository):
            raise InputError(
                f"{path} links to {path.resolve()}, outside the repository. If the evaluator "
                f"should read that, pass --eval-dir {shlex.quote(str(folder))}."
            )
    return str(folder.resolve()) if folder.is_dir() else None


def _check_private(folder: Path) -> None:
    target = private_folder(str(folder))
    if target and not (folder in target.parents or leads_to_data(folder / "private", folder)):
        raise InputError(
            f"{folder}/private links to {target}, which may hold your settings or keys. "
            "Link to a folder of its own, outside any whose name starts with a dot."
        )


def _left_out(name: str, value: object) -> bool:
    if name == "iteration_evaluator_failure_policy":
        return value == "record"
    return value is None or value is False or (name != "config" and value in ("", [], ()))


def _text(item: Any) -> str:
    if isinstance(item, os.PathLike):
        return str(os.fspath(item))
    return str(item.to_string() if hasattr(item, "to_string") else item)


def _located(name: str, value: str) -> str:
    """Make the value absolute, if that option names a path which must exist."""
    if (kind := OPTIONS[name].path) not in ("folder", "existing"):
        return value
    if name == "initial_repo" and is_url(value):
        return without_credentials(value)
    if not os.path.exists(expanded := os.path.expanduser(value)):
        raise InputError(f"{name} {value} does not exist. Check the path.")
    if kind == "folder" and not os.path.isdir(expanded):
        raise InputError(f"{name} {value} is a file. Name the folder that holds it.")
    return os.path.realpath(expanded)


def _validated(fields: Mapping[str, Any]) -> Launch:
    try:
        launch = Launch.model_validate(fields)
    except ValidationError as error:
        problems = (
            f"{e['loc'][0]}: {e['msg'].lower()}, not {e['input']!r}" for e in error.errors()
        )
        raise InputError(f"{'; '.join(problems)}.") from None
    for name, value in launch:
        if not is_text(json.dumps(value, ensure_ascii=False)):
            raise InputError(f"{name} has bytes that are not UTF-8 text. Retype it, or rename it.")
    for text in launch.constraint:  # Refuse a typing error before the baseline is run.
        parse_constraint(text, Baseline())
    for glob in launch.editable + launch.protect:
        try:
            GitIgnoreSpec.from_lines([glob])
        except ValueError:
            raise InputError(
                f"{glob!r} is not a glob. Write it as in .gitignore, such as src/*.py."
            ) from None
    return launch.model_copy(update={"ray": None}) if launch.ray == NO_CLUSTER else launch


def _mode_name(launch: Launch) -> str:
    return (launch.mode or load_config(launch.config).default_mode).upper()


def _digests(launch: Launch) -> dict[str, str]:
    folders = {
        "eval_dir": launch.eval_dir,
        "eval_dir/private": private_folder(launch.eval_dir),
        "holdout_dir": launch.holdout_dir,
    }
    counted_apart = [Path(folder) for folder in (*folders.values(), launch.data_dir) if folder]
    return {name: digest(Path(folder), counted_apart) for name, folder in folders.items() if folder}
