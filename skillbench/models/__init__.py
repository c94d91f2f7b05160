"""Everything between a model's name and its replies.

Agents see a model as a `chat.Chat`. There are two kinds:

- `engine.Engine` runs a pinned GGUF in this process. `pinning` finds it through `sources`, tries it
  with `probe` and records it in the `lock`. `template` and `vocabulary` turn messages into tokens,
  `context` reads them, and `decoding` chooses those of the reply.
- `endpoint.Endpoint` asks a server at an `address`, through `client`. `answers` checks that the
  right model read the whole prompt.

`sources` downloads through `hub`. For a model in `recipes`, it then calls `convert`, which calls
`quantize`. `memory` refuses a model that can't fit.

For both kinds, `thinking` takes a model's thinking out of its reply.

An outside harness calls `proxy` in one of the three `apis`. Its requests go through the same
`client`, to one of the `providers`.
"""
