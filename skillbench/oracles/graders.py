"""The grader for each kind of mined task."""

from skillbench.oracles.base import Grader
from skillbench.oracles.fix import FixGrader
from skillbench.oracles.refactor import RefactorGrader
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.oracles.reproduction import ReproductionGrader
from skillbench.oracles.review import ReviewGrader
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.workspace.testbed import Testbed


def grader_for(
    task: MinedTask, trees: Trees, testbed: Testbed, time_limit: SuiteTimeLimit
) -> Grader:
    match task.kind:
        case "fix":
            return FixGrader(task, trees, testbed, time_limit)
        case "test":
            return ReproductionGrader(task, trees, testbed)
        case "review":
            return ReviewGrader(task)
        case "refactor":
            return RefactorGrader(task, trees, testbed, time_limit)
