"""Several workers, interleaved at their calls, in weather that a seed decides."""

from copy import copy
from datetime import timedelta

from tests.proof.business import SHIPPING, TWINS, UPDATE, Business, event
from tests.proof.faults import ANY_CALL, Fault
from tests.proof.world import PARTS, World

_STEPS = 200
_CONSUMERS = 4
_WAITS = (1, 20, 40, 70, 70, 200, 200, 400, 700, 4000)  # seconds: around each lease and window
_SKEW = 2  # seconds, either way


def simulate(seed, business=Business):
    with World(seed, business) as world:
        storm = Storm(world)
        for _ in range(_STEPS):
            storm.step()
        storm.stop()
        world.conclude()
    return world


class Storm:
    def __init__(self, world):
        self.world, self.random = world, world.random
        random = self.random
        # Each seed leaves some faults out, since one that is always on can hide another.
        self.rates = {fault: random.choice((0, 0, 0.01, 0.03, 0.08)) for fault in Fault}
        self.rates[Fault.STALE] *= 6
        self.rates[Fault.PARTIAL] *= 6
        self.at_commit = random.choice((None, *ANY_CALL, Fault.STALLS_BEFORE, Fault.LANDS_LATE))
        self.loss = random.choice((0, 0.1, 0.4))
        self.pace = random.choice((2, 5, 15))  # of the workers: the slower, the more they overlap
        self.rush = random.choice((0.5, 3, 30))  # of the deliveries
        # Correctness must not rest on the queue's groups, so half of the seeds go without.
        self.keeps_groups = random.random() < 0.5
        self.deliveries = self._deliveries()
        self._last_fault = {}
        self.renames, self._has_renamed = random.random() < 0.3, False
        if random.random() < 0.7:
            world.remember_operations()
        world.choose_fault = self._choose_fault

    def _deliveries(self):
        random, events = self.random, []
        for number in range(random.choice((1, 2, 2, 3, 3))):
            invoice = {
                "object_id": f"in_{number}",
                "customer": random.choice(("cus_1", "cus_1", "cus_2")),
                "amount": 10**number,
                "shipping": random.choice((None, None, None, *SHIPPING)),
            }
            for twin in range(random.randint(1, 3)):
                events.append(event(f"evt_{number}_{twin}", random.choice(TWINS), **invoice))
        if random.random() < 0.3:
            events += [event(f"evt_update_{n}", UPDATE, "sub_1") for n in range(2)]
        if random.random() < 0.2:
            events.append(event("evt_unhandled", "product.created", "prod_1"))
        events += random.choices(events, k=random.randint(0, 3))
        random.shuffle(events)
        return events

    def _choose_fault(self, call):
        # Trouble lasts, or a call would hardly ever run out of tries.
        last = self._last_fault.get(call)
        if last and self.random.random() < 0.5:
            return self.random.choice((last, *call.faults))
        is_commit = call.name in ("TransactWriteItems", "Postgres COMMIT")
        for fault in call.faults:
            rate = 0.25 if is_commit and fault is self.at_commit else self.rates[fault]
            if self.random.random() < rate:
                self._last_fault[call] = fault
                return fault
        return None

    def step(self):
        world, alive = self.world, self.world.alive()
        running = [worker for worker in alive if not worker.stalled]
        stalled = [worker for worker in alive if worker.stalled]
        roles = [worker.role for worker in running]
        if not self.keeps_groups:
            for message in world.queue.messages:
                message.group = f"only {message.id}"
        available = world.queue.available() if roles.count("consumer") < _CONSUMERS else []
        overdue = world.due_rows()
        choices = [
            (len(running) * self.pace, lambda: self._run(self.random.choice(running))),
            (stalled and 0.5, lambda: self.random.choice(stalled).step()),
            (world.in_flight and 2, self._land_late),
            (self.deliveries and self.rush, self._deliver),
            (world.stream and "relay" not in roles and 10, self._relay),
            (available and 20, lambda: self._consume(self.random.choice(available))),
            (world.queue.delayed and (10 if world.queue.due_hints() else 0.3), self._forward),
            (roles.count("sweeper") < 2 and (1.5 if overdue else 0.05), self._sweep),
            (0.3, self._wait),
            (world.rows() and 0.04, self._replay),
            (0.01, self._forge),
            (self.renames and not self._has_renamed and 1, self._rename),
        ]
        possible = [(weight, action) for weight, action in choices if weight]
        weights, actions = zip(*possible, strict=True)
        self.random.choices(actions, weights)[0]()

    def stop(self):
        """The faults end. Stripe goes on with what it has not had acknowledged."""
        world = self.world
        world.choose_fault = lambda call: None
        for worker in world.alive():
            if not worker.stalled:
                worker.finish()
        if self._has_renamed:  # someone notices, and says `formerly=` or rolls back
            app = world.business.release(*self.random.choice((("bonus", "reward"), ())))
            if "bonus" not in app.operations and self._failed_unremembered("bonus"):
                app.retire("bonus")  # as its `HandlerMissingError` would make them
            world.deploy(app)
        for each in self.deliveries:
            world.deliver(each)

    def _failed_unremembered(self, name):
        """It met an outage before the inbox could note whose keys it stands for."""
        has_failed = any(
            name in row.get("notes", {}).get("M", {}) for row in self.world.rows().values()
        )
        return has_failed and name not in str(
            self.world.dynamodb.items["control"].get("operations")
        )

    def _run(self, worker):
        worker.step()
        if worker.stalled and self.random.random() < 0.5:
            self.world.clock.sleep(40)  # its lease is over, and nobody has yet come for its row

    def _begin(self, worker):
        worker.skew = timedelta(seconds=self.random.uniform(-_SKEW, _SKEW))
        worker.step()

    def _deliver(self):
        # An event that is not acknowledged may be stored all the same, and Stripe may not retry.
        each = self.deliveries.pop()
        if self.random.random() < 0.2:
            self.deliveries.insert(self.random.randint(0, len(self.deliveries)), each)
        self._begin(self.world.post(each))

    def _rename(self):
        if any(key.startswith("reward#") for key in self.world.business.committed_keys()):
            self._has_renamed = True
            self.world.note("careless renames")
            self.world.deploy(self.world.business.release("bonus"))

    def _forge(self):
        self.world.note("forged deliveries")
        self._begin(self.world.post(event("evt_forged"), secret="whsec_of_another"))

    def _relay(self):
        world = self.world
        # Order holds within an item only, so any of the records may come first.
        records = self.random.sample(world.stream, self.random.randint(1, len(world.stream)))
        records.sort(key=world.stream.index)
        if self.random.random() < self.loss:
            world.note("stream record lost")
            world.stream.remove(records[0])
            return
        if self.random.random() < 0.1:
            world.note("stream record repeated")
            again = world.relay(records)
            again.stalled = True
        self._begin(world.relay(records))

    def _consume(self, message):
        world = self.world
        if self.random.random() < self.loss:
            world.note("queue message lost", message.body)
            world.queue.messages.remove(message)
            return
        if self.random.random() < 0.15:
            world.note("queue message repeated", message.body)
            world.queue.add(message.body, f"repeat of {message.id}")
        self._begin(world.consume(message))

    def _forward(self):
        world = self.world
        hint = self.random.choice(world.queue.due_hints() or world.queue.delayed)
        if self.random.random() < self.loss:
            world.note("delayed hint lost", hint.body)
            world.queue.delayed.remove(hint)
            return
        if hint.visible_at > world.clock.true_time:
            world.note("delayed hint early", hint.body)
        if self.random.random() < 0.3:
            world.note("delayed hint repeated", hint.body)
            world.queue.delayed.append(copy(hint))
        self._begin(world.forward(hint))

    def _land_late(self):
        self.world.land_late(self.random.randrange(len(self.world.in_flight)))

    def _sweep(self):
        self._begin(self.world.sweep(self.random.choice(PARTS)))

    def _replay(self):
        self._begin(self.world.replay(self.random.choice(sorted(self.world.rows()))))

    def _wait(self):
        if self.world.clock.true_time.hour < 12:  # far from the deadline of three days
            self.world.clock.sleep(self.random.choice(_WAITS))
