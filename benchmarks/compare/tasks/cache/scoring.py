def score(solution, data):
    """The share of requests that hit, in percent."""
    policy, held, hits = solution.Policy(), [], 0
    for key in data["requests"]:
        policy.see(key)
        if key in held:
            hits += 1
            continue
        held.append(key)
        if len(held) > data["size"]:
            victim = policy.drop(tuple(held))
            assert victim in held, "the dropped key was not in the cache"
            held.remove(victim)
    return 100 * hits / len(data["requests"])
