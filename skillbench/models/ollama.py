"""Ollama, through its own API.

Its Chat Completions route can't set the context, which is 4,096 tokens on most machines. It drops
whatever doesn't fit, from the prompt and as it writes, and reports success. `/api/chat` takes the
context, and can be told to refuse instead.
"""

from contextlib import suppress

from skillbench.errors import SkillbenchError
from skillbench.models.answers import require_output
from skillbench.models.apis import MALFORMED, Answer, ChatCompletionsApi, Json, ServerFault
from skillbench.models.client import ApiClient
from skillbench.models.dialects import Server
from skillbench.models.lock import Settings
from skillbench.models.refusals import Refusal
from skillbench.text import one_line, parse_json

_OUTSIDE_OPTIONS = ("model", "tools", "think", "truncate", "shift")
_MARK = "marked_message"


class _ChatApi(ChatCompletionsApi):
    """Requests are written as for Chat Completions, and translated as they are sent."""

    required_keys = ("max_tokens", "num_ctx", "truncate", "shift")

    def __init__(self, root: str) -> None:
        self.path = f"{root}/api/chat"

    def encode(self, request: Json) -> Json:
        options = dict(request)
        body = {key: options.pop(key) for key in _OUTSIDE_OPTIONS if key in options}
        messages, options["num_predict"] = options.pop("messages"), options.pop("max_tokens")
        return body | {"messages": _messages(messages), "options": options, "stream": False}

    def add(self, answer: Answer, data: Json) -> None:
        if not data.get("done_reason"):  # as when it gives up on a model that repeats one token
            raise ServerFault("the answer broke off")
        message = data["message"] | {"reasoning": data["message"].get("thinking")}
        usage = {"prompt_tokens": "prompt_eval_count", "completion_tokens": "eval_count"}
        whole = {
            "model": data.get("model"),
            "choices": [{"message": message, "finish_reason": data["done_reason"]}],
            "usage": {ours: data.get(its) for ours, its in usage.items()},
        }
        super().add(answer, whole)
        require_output(answer)


def _messages(messages: list[Json]) -> list[Json]:
    found, names = [], {}
    for message in messages:
        own: Json = {"role": message["role"], "content": message["content"]}
        for call in message.get("tool_calls", []):
            names[call["id"]] = call["function"]["name"]
            function = call["function"] | {"arguments": parse_json(call["function"]["arguments"])}
            own.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
        if "reasoning" in message:
            own["thinking"] = message["reasoning"]
        if answered := message.get("tool_call_id"):
            own |= {"tool_call_id": answered, "tool_name": names[answered]}
        found.append(own)
    return found


class Ollama(Server):
    @classmethod
    def find(cls, client: ApiClient, model: str) -> "Ollama | None":
        """None if the server is of another kind. Each name that Ollama lists has a tag."""
        if client.listed and all(":" in name for name in client.listed):
            with suppress(Refusal, *MALFORMED):
                return cls(client, model, {})
        return None

    def __init__(self, client: ApiClient, model: str, card: Json) -> None:
        super().__init__(client, model, card)
        self.api = _ChatApi(self.root)
        self.engine = one_line(f"ollama {client.fetch(f'{self.root}/api/version')['version']}")
        self.weights = one_line(self._entry_in("tags").get("digest", ""))
        facts = self._post("show", {}).get("model_info") or {}
        self.context = facts.get(f"{facts.get('general.architecture')}.context_length")

    def require_context(self, context: int) -> None:
        if self.context and self.context < context:
            raise SkillbenchError(
                f"Ollama gives {self.model} only the {self.context:,} tokens of context that it "
                f"was trained for, and not {context:,}. Give --context {self.context}."
            )
        self._load({"num_ctx": context})

    def context_for_harness(self, context: int | None) -> int | None:
        """A harness can't use `/api/chat`, so it gets the context that the server has."""
        self._load({})
        own = self._entry_in("ps").get("context_length")
        if own and own < (needed := context or Settings().context):
            raise SkillbenchError(
                f"Ollama gives a harness a context of {own:,} tokens, and would cut its prompts. "
                f"Start Ollama with OLLAMA_CONTEXT_LENGTH={max(needed, 65536)}, or set the "
                "context length in its app."
            )
        return context or own

    def parameters(self, settings: Settings, seed: int, thinking_room: int) -> Json:
        context = settings.context + thinking_room - settings.thinking_cap
        found: Json = {"temperature": settings.temperature, "seed": seed}
        if settings.temperature:
            found |= settings.model_dump(include={"top_k", "top_p", "min_p"})
        found |= {"think": settings.thinking, "num_ctx": min(context, self.context or context)}
        return found | {"truncate": False, "shift": False}

    def _load(self, options: Json) -> None:
        """It is asked to lay out a prompt too: it imports some GGUFs with no chat template."""
        messages = [{"role": "system", "content": _MARK}, {"role": "user", "content": "Hello."}]
        body = {"messages": messages, "options": options | {"num_predict": 1}, "stream": False}
        found = self._post("chat", body | {"shift": not options, "_debug_render_only": True})
        if _MARK not in found.get("_debug_info", {}).get("rendered_template", _MARK):
            raise SkillbenchError(
                f"Ollama has no chat template for {self.model}, or one that drops system messages, "
                "so the model would not see its instructions. Add a TEMPLATE to its Modelfile, "
                "or give --model the GGUF itself."
            )

    def _post(self, route: str, body: Json) -> Json:
        try:
            return dict(self.client.fetch(f"{self.root}/api/{route}", body | {"model": self.model}))
        except (Refusal, *MALFORMED) as error:
            is_missing = isinstance(error, Refusal) and error.status == 404
            remedy = f" Run `ollama pull {self.model}`." if is_missing else ""
            raise SkillbenchError(f"{self.client.describe(error)}.{remedy}") from None

    def _entry_in(self, route: str) -> Json:
        """The model's, among those that are installed (`tags`) or loaded (`ps`)."""
        name = self.model if ":" in self.model else f"{self.model}:latest"
        with suppress(Refusal, *MALFORMED):
            for entry in self.client.fetch(f"{self.root}/api/{route}")["models"]:
                if entry["name"].lower() == name.lower():
                    return dict(entry)
        return {}
