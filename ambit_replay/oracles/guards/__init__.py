"""Guards for oracles that share a sandbox with the answer's code, which could otherwise forge their verdict.

1. `changes` works out which lines are the answer's, and reads them.
2. `inside` watches those lines run in each Python process of the oracle, and tries tests that must fail.
3. `recorder` takes its observations outside the sandbox, where no code inside can alter them.
4. `signs` says what each observation means, and `guarded_run` drops those that the reference also causes.
"""
