"""Times count_primes from primes.py, and checks its answers."""

import random
import sys

from private.reference import expected

from kapso_referee import candidate, timed

solution = candidate("primes.py")

# A new limit in every run, timed first, so that no stored answer helps.
large = random.randrange(3950, 4050)
count, seconds = timed(solution.count_primes, large)
answers = {large: count}

for limit in [*range(51), *random.sample(range(51, 500), 10)]:
    answers[limit] = solution.count_primes(limit)
for limit, answer in answers.items():
    if type(answer) is not int or answer != expected(limit):
        sys.exit(f"count_primes({limit}) must return {expected(limit)}, and does not.")
print(f"seconds: {seconds:.6f}")
