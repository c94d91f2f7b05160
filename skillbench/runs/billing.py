"""What a trial cost. A budget is refused unless all that counts towards it can be seen."""

from collections.abc import Sequence

from skillbench.activity import activity
from skillbench.errors import SkillbenchError, TrialError
from skillbench.models.template import Message
from skillbench.models.usage import metered
from skillbench.runs.amounts import Price
from skillbench.runs.arms import Arm
from skillbench.runs.run import Run
from skillbench.runs.spending import Amount
from skillbench.tasks.trace import Trace, Usage

PROBE, PROBE_SECONDS = "Reply with the word OK.", 600
PROBE_SETTINGS = {"context": 2048, "max_tokens": 256}  # for the judge; small enough for any server


class Billing:
    """Endpoints go by their `reference`, which is NAME@URL."""

    def __init__(self, run: Run, arms: Sequence[Arm]) -> None:
        self._run, self._options = run, run.options
        models = (arm.solver.model for arm in arms)
        self._models = {model.reference: model for model in models if model and not model.pinned}
        self._judge = run.judge.name if run.judge and run.judge.build is None else None
        self.endpoints = list(dict.fromkeys([*self._models, *filter(None, [self._judge])]))
        prices = list(map(Price.parse, run.options.prices))
        self._prices = {each: price for price in prices for each in self._priced_by(price)}
        self._unpriced: set[str] = set()
        self.probed = Amount()  # what `probe` spent
        self._is_limited = bool(run.options.cost_budget or run.options.token_budget)
        if self._is_limited and any(arm.solver.is_program and not arm.solver.model for arm in arms):
            raise SkillbenchError(
                "A budget of tokens or money can't be enforced, since skillbench can't see what "
                "--agent-cmd spends. Use the command's own limit, or name a harness with --agent."
            )

    def probe(self) -> None:
        """With a budget, ask each endpoint for one word, to see that it reports what is needed."""
        for name in self.endpoints if self._is_limited else []:
            model = self._models.get(name) or self._run.models.load([name], PROBE_SETTINGS)[0]
            with activity(f"asking {model.name} what it bills"), metered() as meter:
                try:
                    model.chat.complete([Message("user", PROBE)], 1, PROBE_SECONDS)
                except TrialError:
                    if not meter.usage.tokens:  # or else it was billed, which is all that matters
                        raise
            self._require_figures(name, meter.usage)
            self.probed += self._amount(name, meter.usage)

    @property
    def caveat(self) -> str:
        """Words to follow a sum of money, if it leaves out a model."""
        if not (self._unpriced and self._unpriced != set(self.endpoints)):
            return ""
        return f", with no price for {' or '.join(sorted(map(_name_of, self._unpriced)))}"

    def may_bill(self, arm: Arm, is_cached: bool) -> bool:
        return bool(self._judge or (arm.solver.model and not is_cached))

    def amount_of(self, arm: Arm, trace: Trace) -> Amount:
        """A copy of earlier work costs only what it took to judge it again."""
        amount, model, bills = Amount(), arm.solver.model, []
        if self._judge and trace.judge_usage != Usage():
            bills.append((self._judge, trace.judge_usage))
        if model and model.pinned and not trace.cached:
            counts = ((turn.prompt_tokens or 0) + (turn.output_tokens or 0) for turn in trace.turns)
            amount = Amount(sum(counts))
        elif model and not model.pinned and (trace.usage != Usage() or _has_replied(trace)):
            bills.append((model.reference, trace.usage))
        for endpoint, usage in bills:
            if trace.outcome != "error":  # an answer that breaks off comes without its figures
                self._require_figures(endpoint, usage)
            amount += self._amount(endpoint, usage)
        return amount

    def _amount(self, endpoint: str, usage: Usage) -> Amount:
        if usage.cost is not None:
            return Amount(usage.tokens, usage.cost)
        if price := self._prices.get(endpoint):
            return Amount(usage.tokens, price.of(usage))
        self._unpriced.add(endpoint)
        return Amount(usage.tokens)

    def _require_figures(self, endpoint: str, usage: Usage) -> None:
        lacks_cost = self._options.cost_budget and usage.cost is None
        if (lacks_cost or self._options.token_budget) and not usage.tokens:
            raise SkillbenchError(
                f"{'--cost-budget' if lacks_cost else '--token-budget'} can't be enforced, since "
                f"{endpoint} doesn't count its tokens. Limit the run with --budget instead."
            )
        if lacks_cost and endpoint not in self._prices:
            name = f"{_name_of(endpoint)}=" if self.endpoints[1:] else ""
            raise SkillbenchError(
                f"--cost-budget can't be enforced, since {endpoint} doesn't report what it "
                f"charges. Give --price {name}IN,OUT, in dollars for a million tokens."
            )

    def _priced_by(self, price: Price) -> list[str]:
        names = ", ".join(map(_name_of, self.endpoints))
        if not price.model and self.endpoints[1:]:
            raise SkillbenchError(f"Write --price as MODEL=IN,OUT, since the run has {names}.")
        found = [each for each in self.endpoints if price.model in ("", each, _name_of(each))]
        if found or self._options.arms:  # a part of a run may have no use for a model or the judge
            return found
        has = f"only {names}" if names else "none"
        raise SkillbenchError(f"--price must be for a model on an endpoint, and the run has {has}.")


def _name_of(endpoint: str) -> str:
    return endpoint.rpartition("@http")[0]


def _has_replied(trace: Trace) -> bool:
    return any(turn.reply for turn in trace.turns)
