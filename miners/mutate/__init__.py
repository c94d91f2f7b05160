"""The mutate miner: propose small faults for the functions of today's code.

`choice.py` says which functions, and in what order, and `faults.py` proposes the faults. Both
read code through `syntax.py`. To add a language, give it a table in `grammars.py`.
"""
