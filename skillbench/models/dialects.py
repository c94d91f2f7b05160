"""What one kind of server needs that another doesn't. `ollama` has a third kind."""

from contextlib import suppress

from skillbench.errors import SkillbenchError
from skillbench.models.answers import require_output
from skillbench.models.apis import MALFORMED, Answer, ChatCompletionsApi, Json, ServerFault
from skillbench.models.client import ApiClient
from skillbench.models.lock import Settings
from skillbench.models.refusals import Refusal
from skillbench.models.template import other_thinking_switches

# Where vLLM, OpenRouter, Groq, Anthropic and llama-server list a model's context.
_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window", "max_input_tokens", "n_ctx")


class _WholeAnswerApi(ChatCompletionsApi):
    """Our agents don't stream, so an answer needs a message, and may lack a `finish_reason`."""

    def add(self, answer: Answer, data: Json) -> None:
        super().add(answer, data)
        message = data["choices"][0].get("message") if data.get("choices") else None
        if message is None and answer.stop != "length":  # Gemini has none if it only thought
            raise ServerFault("the answer is empty")
        require_output(answer)
        answer.stop = answer.stop or "end"


class Server:
    """Any that speaks Chat Completions, and refuses a prompt that is too long.

    `card` is the model's entry in its list, if it has one.
    """

    engine = "endpoint"
    weights = ""  # a hash, if it says which it has

    def __init__(self, client: ApiClient, model: str, card: Json) -> None:
        self.client, self.model = client, model
        self.api: ChatCompletionsApi = _WholeAnswerApi()
        facts = card | card["meta"] if isinstance(card.get("meta"), dict) else card
        sizes = (size for size in map(facts.get, _CONTEXT_KEYS) if type(size) is int and size > 0)
        self.context = next(sizes, None)  # the most that it gives, if it says

    @property
    def root(self) -> str:
        """Where its own routes start."""
        return self.client.address.url.removesuffix("/v1")

    def require_context(self, context: int) -> None:
        """Raises if it would silently cut one of our requests of that many tokens."""

    def context_for_harness(self, context: int | None) -> int | None:
        """The `context` that the user gave, or else its own. Raises as `require_context` does."""
        return context or self.context

    def parameters(self, settings: Settings, seed: int, thinking_room: int) -> Json:
        """What to send beside the messages, but for the cap on the reply."""
        found: Json = {"temperature": settings.temperature, "seed": seed}
        if settings.temperature and settings.top_p < 1:
            found["top_p"] = settings.top_p
        # No switch works everywhere, so unless the user chooses, the model does as it usually does.
        if "thinking" in settings.model_fields_set:
            found["reasoning_effort"] = "medium" if settings.thinking else "none"
            if not self.client.address.is_hosted:
                others = other_thinking_switches(settings.thinking)
                found["chat_template_kwargs"] = {"enable_thinking": settings.thinking, **others}
        return found


class LmStudio(Server):
    """It loads a model with a context that no request can change, and may cut prompts to fit."""

    OWNER = "organization_owner"  # of every model that it lists

    def __init__(self, client: ApiClient, model: str, card: Json) -> None:
        super().__init__(client, model, card)
        with suppress(Refusal, *MALFORMED):  # a release before 0.4 doesn't say
            self.context = self._loaded_context()
            if self.context is None:
                hello = [{"role": "user", "content": "Hello."}]  # which makes it load the model
                client.fetch(self.api.path, {"model": model, "messages": hello, "max_tokens": 1})
                self.context = self._loaded_context()

    def require_context(self, context: int) -> None:
        if self.context and self.context < context:
            raise SkillbenchError(
                f"LM Studio has loaded {self.model} with a context of {self.context:,} tokens, "
                f"and would cut prompts of up to {context:,}. Unload it, and run `lms load "
                f"{self.model} --context-length {context}`. Or give --context {self.context}."
            )

    def context_for_harness(self, context: int | None) -> int | None:
        self.require_context(context or 0)
        return context or self.context

    def _loaded_context(self) -> int | None:
        models = self.client.fetch(f"{self.root}/api/v1/models")["models"]
        copies = (copy for model in models for copy in model["loaded_instances"])
        sizes = (copy["config"]["context_length"] for copy in copies if copy["id"] == self.model)
        return next(map(int, sizes), None)
