"""Everything between a model's name and its replies.

Agents see a model as a `chat.Chat`. There are two kinds:

- `engine.Engine` runs a pinned GGUF in this process. `pinning` finds it through `sources`, tries it
  with `probe` and records it in the `lock`. `template` and `vocabulary` turn messages into tokens,
  `context` reads them, `decoding` computes the reply's logits, and `sampling` chooses its tokens.
  A `form` is a reply that we write, but for some blanks.
- `endpoint.Endpoint` asks a server at an `address`. `dialects` and `ollama` know what some kinds of
  server need. `upstream` gets each answer through `client`: it reads `refusals`, waits as `pacing`
  says, leaves out refused `parameters`, and adds up `usage`. `answers` checks that the right model
  read the whole prompt.

`sources` downloads through `hub`. For a model in `recipes`, it then calls `convert`, which calls
`quantize`. `memory` refuses a model that can't fit. `names` reads a name on the hub, and `parts`
those of a split GGUF. `gpu` notices one that is unused.

For both kinds, `thinking` takes a model's thinking out of its reply.

An outside harness calls `proxy` in one of the three `apis`. Its requests go through the same
`upstream`, to one of the `providers`. `server` finds a `llama-server`, or compiles one through
`installer`.
"""

import os

# The engine's threads wait for each other hundreds of times a token. By default OpenMP spins for
# milliseconds meanwhile, which on a busy machine uses up the very time that the others need.
# It reads this when it is loaded, which is why it is set here.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "500")
