"""The limits and timeouts. Times are in seconds and sizes in bytes."""

KB = 1 << 10
MB = 1 << 20
GB = 1 << 30

# Liveness. On a far link, each limit on silence is longer by that link's `leeway`.
TICK = 0.25  # the longest that a loop sleeps
HEARTBEAT = 0.5
HEARTBEAT_DUE = 0.98 * HEARTBEAT  # so that a loop that wakes on the tick doesn't just miss one
REST = 15.0  # between the heartbeats of an idle car behind NAT, which keeps the NAT's entry alive
FAR = 0.1  # the round trip from which it pays to do things ahead
LONGEST_ROUND_TRIP = 3.0  # A longer one counts as this.
LATE = 2.0  # a worker's work may be redone elsewhere
LOST = 10.0  # a worker is shown as lost
SEARCH = 1.5  # silence from the broker after which a machine looks for another
TAKEOVER = 2.0  # silence from the broker after which a standby serves
SETTLE = 1.0  # after a car first brings a share, for those that were started with it
RELIST = 2.0  # between tries to list a share whose disk isn't mounted
LEASE = 30.0  # the least time for which a job outlasts its client's silence, or its broker
ORPHANED = 600.0  # a worker with no broker drops every job, bar its parts...
PART_KEPT = 30 * 86_400.0  # ...which it keeps for this long
FOREVER = 1e9
KEEPER_PATIENCE = 10.0  # before a question that the keeper can answer at once is given up
BROKER_PATIENCE = 5.0  # before a command gives up on a broker, or a worker warns of none

# Messages and transfers
MAX_COUNT = 1 << 62  # the largest number that a message carries
MAX_MESSAGE = 64 * MB  # to or from the broker: a reduce names every map's output
PAGE = 2 * KB  # A larger message to or from the broker goes in pages, of this size at first...
LARGEST_PAGE = 32 * KB
UNACKNOWLEDGED = 4 * KB  # ...with this much on its way, or more while it doesn't queue
MOST_UNACKNOWLEDGED = 1 * MB
MAX_HOSTS = 64  # addresses of one machine...
OTHER_HOSTS = 8  # ...and how many of them its peers try
MAX_CHUNK = 1 * MB
MAX_PEER_MESSAGE = 4 * MB
LEAST_WINDOW = 4 * KB  # asked of one peer, and not yet here
FIRST_WINDOW = 8 * KB
MOST_WINDOW = 8 * MB
QUEUED = 96 * KB  # what one reader keeps waiting at slow links, over all its peers...
PROMPT_QUEUE = 0.005  # ...or more, if that waits less than this...
SLUGGISH_QUEUE = 0.25  # ...or less, so that it waits less than this
FAST_LINK = 30 * MB  # bytes a second, above which nothing is compressed
CALLING = 4  # peers dialled at once, so that a large shuffle's handshakes don't swamp a fleet
REDIAL = 1.0
UNREACHABLE = 8.0
SMALL_BLOB = 32 * KB  # kept in memory...
SMALL_BLOBS = 8 * MB  # ...up to this much in all

# The relay
DIRECT_FIRST = 1.0  # for which a peer is tried directly before the relay is asked...
DIRECT_UNLIKELY = 0.1  # ...or only this, if it is behind NAT or has needed the relay before
RELAY_REMEMBERED = 3600.0  # for which that counts
RELAY_STREAMS = 4096  # Each carries one direction between two nodes.
RELAY_BUFFER = 64 * KB  # for each end of a stream
RELAY_STRANGERS = 512  # connections that have yet to show a ticket
RELAY_PATIENCE = 20.0  # for a ticket, and then for the other end

# Jobs
MAX_STEPS = 100
MAX_REDUCERS = 4096
AUTO_REDUCERS = 128
AUTO_REMOTE_REDUCERS = 32  # each needs a connection to every worker
MAX_SPLITS = 500_000
FEW = 16  # up to this many items or files for each slot get a task each
SPLIT = 64 * MB  # the largest automatic split that is read where it lies
SENT_SPLIT = 8 * MB  # and the largest that crosses the network
FEED_AHEAD_SPLITS = 512  # that the client prepares ahead of the maps...
FEED_AHEAD_BYTES = 64 * MB  # ...and their size
SPLITS_PER_REQUEST = 20_000
PARTS_PER_MESSAGE = 16
REPORT = 64 * KB  # of prints, or of outcomes, after which the rest wait for the next report
LARGE_ORDER = 1000  # inputs, above which an order gets a message of its own
ENDED_JOBS = 1000  # whose end a broker remembers
WORTH_MERGING = 2 * KB  # of one car's outputs
MAX_PROGRAM = 2 * GB
UNREACHED_VARIABLE = 1 * MB  # the most that is sent for one in a module that the job doesn't name
MAX_PRINTED = 256 * KB  # for each job
MAX_LOGGED = 16 * MB  # for each job on a local cluster...
MAX_LOGGED_REMOTELY = 1 * MB  # ...and elsewhere
MAX_COUNTERS = 1000
MAX_LABELS = 32  # of one car
MAX_NAME = 100  # characters in a job's name, or in a label's key or value
SKIPS = 1000  # what `skip_bad_records=True` allows
MAX_SKIPS = 50_000
RECENT_JOBS = 50
SHOWN_SKIPS = 20  # of a job's skipped records, in the status

# Detached jobs
DETACHED_REDUCERS = 4  # by default, since there may be no worker to count when one is submitted
DETACHED_SLOTS = 8  # for which the caller's own inputs are split
FILE_SPLIT = 32 * MB  # the largest automatic split whose output a car keeps
SMALL_ANSWER = 1 * MB  # of parts and inputs, up to which an answer is worked out unasked
RELISTS = 5  # in one round, whose files keep changing under it

# Retries and backups
TRIES = 2  # for exceptions and timeouts, and for a record that may be skipped
DEATHS = 8
RANDOM_DEATHS = 20  # once the job has shown that its processes die by chance
DAMAGED_BLOBS = 3  # from one worker, before it is left out of the job
SETBACKS = 10  # times that a task is lost with its worker, while its job gets no further
STRAGGLER = 3.5  # times the usual length
BACKUP_SHARE = 0.25  # of all slots
SLOW_LINK = 2 * MB  # bytes a second, when weighing a move against a wait

# Tasks
TASK_BUDGET = 256 * MB  # pairs held in memory before they spill
READ = 64 * KB  # of a file at a time
BLOCK = 512 * KB
MAX_RECORD = 64 * MB
MAX_HEADING = 256 * KB  # characters of a CSV header, with its preamble and units
MAX_FILE_RECORD = 1 * GB
MAX_NESTING = 200
MAX_PROCESSES = 32
MAX_THREADS = 512


def leeway(round_trip: float) -> float:
    """Enough to connect through the relay, or for TCP to lose one packet three times running."""
    return 8 * round_trip
