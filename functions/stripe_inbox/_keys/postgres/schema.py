"""Our tables in the user's database."""

TABLE = "stripe_inbox_keys"
STATE_TABLE = "stripe_inbox_state"
SUBSCRIPTIONS_TABLE = "stripe_inbox_subscriptions"
# By the names that our statements use for them.
TABLES = {"keys": TABLE, "state": STATE_TABLE, "subscriptions": SUBSCRIPTIONS_TABLE}
GUARD = "stripe_inbox_commits_op_sql_itself"

SCHEMA = f"""\
-- One row for each operation key that has committed. Deleting a row lets another event with that
-- key run the operation again. The event that committed it never does, even when it is replayed.
CREATE TABLE IF NOT EXISTS {TABLE} (
    id           text COLLATE "C" PRIMARY KEY,  -- operation#key
    format       smallint NOT NULL,
    event_id     text,                          -- NULL for an imported key
    committed_at timestamptz,
    result       text,                          -- what the handler returned, as JSON
    outbox       json,                          -- messages not yet copied to the inbox
    -- While a handler runs, this points at no row, so the server refuses an early COMMIT.
    unfinished   text COLLATE "C",
    CONSTRAINT {GUARD}
        FOREIGN KEY (unfinished) REFERENCES {TABLE} (id) DEFERRABLE INITIALLY DEFERRED
);

-- What `billing` remembers between events. It commits with their keys.
CREATE TABLE IF NOT EXISTS {STATE_TABLE} (
    id     text COLLATE "C" PRIMARY KEY,
    format smallint NOT NULL,
    state  text
);

-- The rows of `billing.track_subscriptions`, for your app to read. Times are in Unix seconds.
CREATE TABLE IF NOT EXISTS {SUBSCRIPTIONS_TABLE} (
    customer           text NOT NULL,
    product            text NOT NULL,
    subscription       text NOT NULL,
    status             text NOT NULL,
    price              text,
    quantity           bigint,
    current_period_end bigint,
    owner              text,
    account            text,
    cancel_at          bigint,
    trial_end          bigint,
    pause_collection   text,
    guessed            boolean NOT NULL,
    last_event_id      text NOT NULL,
    version            bigint NOT NULL,
    PRIMARY KEY (customer, product)
);
CREATE INDEX IF NOT EXISTS {SUBSCRIPTIONS_TABLE}_owner ON {SUBSCRIPTIONS_TABLE} (owner);
"""
"""The SQL that makes our tables, which `stripe-inbox schema` prints. It is safe to run again."""
