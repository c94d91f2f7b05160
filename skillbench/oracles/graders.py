"""The grader for each kind of mined task."""

from collections.abc import Sequence

from skillbench.oracles.base import Grader
from skillbench.oracles.fix import FixGrader
from skillbench.oracles.mutant import MutantGrader
from skillbench.oracles.refactor import RefactorGrader
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.oracles.reproduction import ReproductionGrader
from skillbench.oracles.review import ReviewGrader
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.workspace.testbed import Testbed


def grader_for(
    task: MinedTask,
    trees: Trees,
    testbed: Testbed,
    time_limit: SuiteTimeLimit,
    others: Sequence[MinedTask] = (),
) -> Grader:
    """`others` are the tasks that may be graded in the same command."""
    match task.kind:
        case "fix" if task.origin.mutation:
            return MutantGrader(task, trees, testbed, time_limit, others)
        case "fix":
            return FixGrader(task, trees, testbed, time_limit)
        case "test":
            return ReproductionGrader(task, trees, testbed)
        case "review":
            return ReviewGrader(task)
        case "refactor":
            return RefactorGrader(task, trees, testbed, time_limit)
