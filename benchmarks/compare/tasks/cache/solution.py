from admission import admit
from eviction import worth
from popularity import bump


class Policy:
    def __init__(self):
        self.now, self.last, self.heat = 0, {}, {}

    def see(self, key):
        self.now += 1
        self.heat[key] = bump(self.heat.get(key, 0), self.now - self.last.get(key, 0))
        self.last[key] = self.now

    def drop(self, held):
        *old, new = held
        victim = min(old, key=lambda key: worth(self.heat[key], self.now - self.last[key]))
        return victim if admit(self.heat[new], self.heat[victim]) else new
