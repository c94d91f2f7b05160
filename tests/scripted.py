"""A model that follows a script, on loopback, in Chat Completions, Responses and Messages."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

READ, WRITTEN = 11, 7  # tokens of each request and reply
HANG = object()


def says(text="", *uses, cut=False):
    """Each use is a tool's name and its arguments."""
    return SimpleNamespace(text=text, uses=uses, cut=cut)


def use(name, /, **arguments):
    return says("", (name, arguments))


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def chat(reply, uses):
    """Each of these gives the whole response, and its stream."""
    head = {"id": "r", "created": 1, "model": "coder"}
    reason = "length" if reply.cut else "tool_calls" if uses else "stop"
    usage = {"prompt_tokens": READ, "completion_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
    message, deltas = {"role": "assistant", "content": reply.text}, [{"role": "assistant"}]
    deltas += ({"content": half} for half in _halves(reply.text))
    for index, (id, name, arguments) in enumerate(uses):
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
        pieces = [call | {"function": {"name": name, "arguments": ""}}]
        pieces += ({"function": {"arguments": half}} for half in _halves(arguments))
        deltas += ({"tool_calls": [piece | {"index": index}]} for piece in pieces)
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": reason}]
    chunks = [{"choices": [choice | {"index": 0}]} for choice in choices]
    chunks.append({"choices": [], "usage": usage})
    whole = {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}
    stream = [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]
    return head | {"object": "chat.completion"} | whole, [*stream, "[DONE]"]


def responses(reply, uses):
    text = {"type": "output_text", "text": reply.text, "annotations": []}
    items = [{"type": "message", "id": "m", "role": "assistant", "content": [text]}]
    items = items * bool(reply.text) + [
        {"type": "function_call", "id": id, "call_id": id, "name": name, "arguments": arguments}
        for id, name, arguments in uses
    ]
    usage = {"input_tokens": READ, "output_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
    status = "incomplete" if reply.cut else "completed"
    whole = {"id": "r", "object": "response", "status": status, "output": items, "usage": usage}
    stream = [{"type": "response.created", "response": {"id": "r", "status": "in_progress"}}]
    stream += ({"type": "response.output_item.done", "item": item} for item in items)
    return whole, [*stream, {"type": f"response.{status}", "response": whole}]


def messages(reply, uses):
    parts = [({"type": "text", "text": ""}, "text_delta", "text", reply.text)] * bool(reply.text)
    content = [{"type": "text", "text": reply.text}] * bool(reply.text)
    for id, name, arguments in uses:
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        parts.append((block, "input_json_delta", "partial_json", arguments))
        content.append(block | {"input": json.loads(arguments)})
    end = {"stop_reason": "max_tokens" if reply.cut else "tool_use" if uses else "end_turn"}
    usage = {"input_tokens": READ - 1, "cache_read_input_tokens": 1, "output_tokens": 0}
    start = {"id": f"m{id_of(uses)}", "type": "message", "role": "assistant", "model": "coder"}
    stream = [{"type": "message_start", "message": start | {"content": [], "usage": usage}}]
    for index, (block, kind, key, text) in enumerate(parts):
        events = [("start", {"content_block": block})]
        events += (("delta", {"delta": {"type": kind, key: half}}) for half in _halves(text))
        for name, more in [*events, ("stop", {})]:
            stream.append({"type": f"content_block_{name}", "index": index, **more})
    stream.append({"type": "message_delta", "delta": end, "usage": {"output_tokens": WRITTEN}})
    whole = start | end | {"content": content, "usage": usage | {"output_tokens": WRITTEN}}
    return whole, [*stream, {"type": "message_stop"}]


def id_of(uses):
    return uses[0][0] if uses else ""


def rendered(route, reply, number=0):
    uses = [(f"call_{number}_{n}", name, _json(a)) for n, (name, a) in enumerate(reply.uses)]
    return {"completions": chat, "responses": responses, "messages": messages}[route](reply, uses)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        state = self.server.state
        page = state.pages.get(self.path, (200, json.dumps({"data": [{"id": state.name}]})))
        self.send(*(page(self.headers) if callable(page) else page))

    def do_POST(self):
        state, route = self.server.state, self.path.partition("?")[0].rpartition("/")[2]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if route == "count_tokens":
            return self.send(200, json.dumps({"input_tokens": READ}))
        state.heard.append(body)
        state.headers = self.headers
        reply = state.replies.pop(0) if state.replies[1:] else state.replies[0]
        reply = reply(body) if callable(reply) else reply
        if reply is HANG:
            return self.rfile.read(1)
        if isinstance(reply, tuple):
            return self.send(*reply)
        whole, stream = rendered(route, reply, len(state.heard))
        if not body.get("stream"):
            return self.send(200, json.dumps(whole))
        names = (f"event: {e['type']}\n" if "type" in e else "" for e in stream)
        events = (f"{name}data: {_json(e)}\n\n" for name, e in zip(names, stream, strict=True))
        return self.send(200, "".join(events), "text/event-stream")

    def send(self, status, text, kind="application/json", retry_ms=1, headers=()):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            for name, value in {"Retry-After-Ms": retry_ms, **dict(headers)}.items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def scripted(name="coder"):
    """`replies` come from `says`, or are a status and a body, or `HANG`. The last is repeated.

    Any may be a function of the request that gives one of those. `pages` has the status and body
    for each path of a GET, or a function of its headers.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as http:
        url = f"http://127.0.0.1:{http.server_port}/v1"
        http.state = SimpleNamespace(
            replies=[], pages={}, heard=[], url=url, name=name, model=f"{name}@{url}"
        )
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http.state
        http.shutdown()
