"""All the checks, and how log lines and statuses reach them."""

import json

from tests.simulation.checks.court import Sweep
from tests.simulation.checks.honesty import Honesty
from tests.simulation.checks.progress import Progress
from tests.simulation.checks.referee import Referee
from tests.simulation.checks.trial import Trials
from tests.simulation.clock import now


class Panel:
    """The checks for one set of policies: the operator's, or those in a file that cron sweeps."""

    def __init__(self, court):
        self._court = court
        self.last_delete_ended = 0
        self._statuses = {}  # by policy, the last that was written
        self.referee, self.progress = Referee(court), Progress(court)
        self._honesty, self._trials = Honesty(court), Trials(court)

    def on_status(self, name, status):
        self._statuses[name] = status
        self.referee.on_status(name, status)
        self._honesty.on_status(name, status)

    def on_restart(self):
        for check in (self.referee, self._honesty, self._trials):
            check.on_restart()

    def on_amnesia(self, name):
        """The policy's stored state is lost, so stop expecting it to know what only that state held."""
        self.on_restart()
        self.referee.forget(name)
        self._trials.forget(name)

    def on_audit(self, message):
        line = json.loads(message)
        cluster = self.referee.on_audit(line)
        self._honesty.on_dealt_with(cluster)
        if line["event"] == "delete.started":
            self.progress.on_delete_started(line["policy"], cluster)
        else:
            self.last_delete_ended = now()

    def on_sweep(self, fields, is_written):
        court, checks = self._court, (self.referee, self.progress, self._honesty, self._trials)
        name, started = fields["policy"], now() - fields["seconds"] - 0.001
        court.tally["simulated: sweeps"] += 1
        if not is_written:
            for check in checks:
                check.on_unwritten_sweep(name, started)
            return
        status = self._statuses[name]
        entries = {court.world.cluster_of(entry): entry for entry in status["plan"]}
        court.tally["simulated: verdicts"] += len(entries)
        sweep = Sweep(name, court.desk.orders_of(name, fields["generation"]), started, status, entries)
        for check in checks:
            check.on_sweep(sweep)
