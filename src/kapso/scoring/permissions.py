"""The flags, the goal and the evaluator together decide which files may change."""

from collections.abc import Iterable

from kapso.journal.launch import Launch
from kapso.journal.objective import Objective
from kapso.journal.records import EvaluatorSpec
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.layout import EVALUATION_DIR


def file_globs(
    launch: Launch, objective: Objective | None, default: tuple[str, ...] = ()
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the editable and the protected globs. `default` is editable if nobody says what is."""
    allowed, forbidden = (objective.editable, objective.protect) if objective else ((), ())
    if editable := launch.editable or allowed or default:
        # An editable glob frees protected files, but never one that the goal forbids.
        editable += tuple(f"!{glob}" for glob in forbidden)
    return editable, launch.protect + forbidden


def edit_rules(
    environment: ExecutionEnvironment,
    baseline: str,
    objective: Objective | None,
    spec: EvaluatorSpec,
    also_frozen: Iterable[str] = (),
) -> EditRules:
    """Return the rules for experiments that this evaluator scores."""
    own = (*spec.files, *also_frozen)
    frozen = [path for path in own if not path.startswith(f"{EVALUATION_DIR}/")]
    if (copy := environment.origin.evaluation_copy) and copy not in (".", EVALUATION_DIR):
        frozen.append(copy)
    editable, protect = file_globs(environment.launch, objective, spec.editable)
    return EditRules(
        environment.workspace.files(baseline),
        evaluator_files=frozen,
        editable=editable,
        protect=protect,
        links=environment.links,
    )
