python3 - <<'END'
# The cross-entropy method, on a linear policy.
import random
from statistics import fmean, pstdev

from balance import play


def linear(weights):
    return lambda observation: int(sum(w * x for w, x in zip(weights, observation)) > 0)


chance, means, spreads = random.Random(0), [0.0] * 4, [1.0] * 4
for generation in range(8):
    tried = [[chance.gauss(mean, spread) for mean, spread in zip(means, spreads)] for _ in range(30)]
    tried.sort(key=lambda weights: -sum(play(linear(weights), 3 * generation + seed) for seed in range(3)))
    best = list(zip(*tried[:6]))
    means, spreads = [fmean(one) for one in best], [pstdev(one) + 0.05 for one in best]

with open("policy.py", "w") as file:
    file.write(f"WEIGHTS = {means}\n\n\ndef act(observation):\n")
    file.write("    return int(sum(w * x for w, x in zip(WEIGHTS, observation)) > 0)\n")
print("mean return:", fmean(play(linear(means), seed) for seed in range(100, 120)))
END
