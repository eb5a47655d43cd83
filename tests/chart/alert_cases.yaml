# For test_monitoring.py. The release is in ops and also watches team-a. Series are in promtool's
# notation, one value a step (1m by default). A leader is up unless a case says otherwise.
# "firing" lists, by time, every alert that fires, with its policy.

healthy policy raises nothing:
  series:
    last_success_timestamp_seconds{namespace="team-a", policy="p"}: 0+60x120
    sweep_interval_seconds{namespace="team-a", policy="p"}: 300+0x120
    still_billing{namespace="team-a", policy="p"}: 0+0x120
    clusters{namespace="team-a", policy="p", verdict="Keep", reason="RunLive"}: 40+0x120
    paused{namespace="ops"}: 0+0x120
  firing: {2h: []}

namespace that cannot be read fires until it can, and only for its own release:
  series:
    namespace_unreadable{namespace="team-a"}: 1+0x20 0+0x10
    namespace_unreadable{namespace="ops"}: 0+0x30
    namespace_unreadable{namespace="elsewhere"}: 1+0x30
  firing: {4m: [], 6m: [NamespaceUnreadable], 22m: []}

sweeps that stop succeeding are stale after three intervals and a grace:
  series:
    last_success_timestamp_seconds{namespace="team-a", policy="p"}: 0+60x10 600+0x60
    sweep_interval_seconds{namespace="team-a", policy="p"}: 300+0x70
  firing: {39m: [], 42m: [SweepStale p]}

slow policy is judged by its own interval:
  series:
    last_success_timestamp_seconds{namespace="team-a", policy="p"}: 60+0x300
    sweep_interval_seconds{namespace="team-a", policy="p"}: 21600+0x300
  firing: {5h: []}

suspended policy is not stale:
  series:
    last_success_timestamp_seconds{namespace="team-a", policy="p"}: 0+0x120
  firing: {2h: []}

new policy has a grace before its first success is missed:
  series:
    last_success_timestamp_seconds{namespace="team-a", policy="p"}: _x60 0+0x30
    sweep_interval_seconds{namespace="team-a", policy="p"}: _x60 300+0x30
  firing: {70m: [], 76m: [SweepStale p]}

denied projects fire once a new project's grants have had time to arrive:
  series:
    projects{namespace="team-a", policy="p"}: 40+0x90
    projects_denied{namespace="team-a", policy="p"}: 2+0x70 0+0x20
  firing: {59m: [], 61m: [ProjectsDenied p], 75m: []}

delete that fails once is not worth an alert:
  series:
    still_billing{namespace="team-a", policy="p"}: 1+0x10 0+0x50
  firing: {9m: [], 40m: []}

still billing outlasts a change of leader:
  series:
    still_billing{namespace="team-a", policy="p", pod="old"}: 1+0x19 stale
    still_billing{namespace="team-a", policy="p", pod="new"}: _x20 1+0x20
  firing: {29m: [], 31m: [StillBilling p]}

due delete that is never sent fires until it starts:
  series:
    not_started{namespace="team-a", policy="p"}: 0+0x9 2+0x10 0+0x10
  firing: {14m: [], 16m: [NotStarted p], 22m: []}

tripped breaker fires until it is reset:
  series:
    clusters{namespace="ops", policy="p", verdict="Keep", reason="TooManyUnknown"}: 6+0x20 stale
  firing: {4m: [], 6m: [BreakerTripped p], 22m: []}

policy of another release is left to that release:
  series:
    still_billing{namespace="team-ab", policy="p"}: 1+0x60
  firing: {1h: []}

standby alone is no leader, nor is the leader of another release:
  series:
    leader{namespace="ops"}: 1+0x5 0+0x30
    leader{namespace="elsewhere"}: 1+0x35
  firing: {12m: [], 17m: [NoLeader]}

operator that is gone is no leader:
  series:
    leader{namespace="ops"}: 1+0x5 stale
  firing: {17m: [NoLeader]}

dashboards that keep refusing fire although every sweep succeeds:
  series:
    last_success_timestamp_seconds{namespace="team-a", policy="p"}: 0+60x60
    sweep_interval_seconds{namespace="team-a", policy="p"}: 300+0x60
    unjudged_clusters{namespace="team-a", policy="p"}: 8+0x40 0+0x20
  firing: {29m: [], 31m: [Unjudged p], 45m: []}

dashboard that misses a sweep or two is not worth an alert:
  series:
    unjudged_clusters{namespace="team-a", policy="p"}: 1+0x10 0+0x10 1+0x10 0+0x30
  firing: {31m: []}

a few reaps are never unusual:
  series:
    reaped_total{namespace="team-a", policy="p"}: 0+0x60 8+0x60
  firing: {70m: []}

burst of reaps fires at once and ends by itself:
  series:
    reaped_total{namespace="team-a", policy="p"}: 0+0x120 30+0x120
  firing: {119m: [], 122m: [UnusualReapRate p], 200m: []}

nightly batch is usual from its second night, unless it more than doubles:
  step: 5m
  series:
    reaped_total{namespace="team-a", policy="p"}: 0+0x23 30+0x287 65+0x287 165+0x20
  firing: {130m: [UnusualReapRate p], 26h10m: [], 50h10m: [UnusualReapRate p]}

restart of the operator is no burst:
  series:
    reaped_total{namespace="team-a", policy="p"}: 500+0x60 0+0x60
  firing: {70m: []}

near miss fires for a day, although the count stays:
  step: 5m
  series:
    trial_used_again{namespace="team-a", policy="p"}: 0+0x11 1+0x320
  firing: {55m: [], 65m: [TrialUsedAgain p], 24h: [TrialUsedAgain p], 26h: []}

old near misses are no news to a new leader, but one in a new trial is:
  series:
    trial_used_again{namespace="team-a", policy="p", pod="old"}: 3+0x19 stale
    trial_used_again{namespace="team-a", policy="p", pod="new"}: _x22 3+0x10 0+0x10 1+0x10
  firing: {25m: [], 40m: [], 50m: [TrialUsedAgain p]}

forgotten pause is reported after a day:
  step: 5m
  series:
    paused{namespace="ops"}: 1+0x310
  firing: {23h: [], 25h: [LeftPaused]}

failed notice fires until one is delivered:
  series:
    condition_failing{namespace="team-a", policy="p", condition="Notified", reason="NotifyFailed"}: 1+0x30 stale
  firing: {14m: [], 16m: [NotifyFailed p], 32m: []}

condition that has no alert of its own raises no other's:
  series:
    condition_failing{namespace="team-a", policy="p", condition="IdleProbe", reason="RayUnreachable"}: 1+0x120
  firing: {2h: []}

full memory fires:
  series:
    condition_failing{namespace="team-a", policy="p", condition="Remembered", reason="MemoryFull"}: 1+0x40
  firing: {29m: [], 31m: [MemoryFull p]}

state that cannot be written fires as a stale sweep, and not as a full memory:
  series:
    condition_failing{namespace="team-a", policy="p", condition="Remembered", reason="StateUnwritable"}: 1+0x40
    last_success_timestamp_seconds{namespace="team-a", policy="p"}: 0+0x40
    sweep_interval_seconds{namespace="team-a", policy="p"}: 300+0x40
  firing: {29m: [], 35m: [SweepStale p]}

unreadable store fires, and a change of cause does not restart the wait:
  series:
    condition_failing{namespace="team-a", policy="p", condition="StoreReadable", reason="One"}: 1+0x5 stale
    condition_failing{namespace="team-a", policy="p", condition="StoreReadable", reason="Another"}: _x6 1+0x14 stale
  firing: {9m: [], 11m: [StoreUnreadable p], 22m: []}

history that stays unwritten fires, and a line on its way does not:
  series:
    history_pending_lines{namespace="ops"}: 1 0+0x28 3+0x40 0+0x10
  firing: {59m: [], 61m: [HistoryNotWritten], 75m: []}
