-- Format version 1. Times are milliseconds since the Unix epoch.

CREATE TABLE sessions (
    key        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE, -- the engine's own `sess_` id
    name       TEXT,
    workspace  TEXT NOT NULL,
    settings   TEXT NOT NULL,        -- JSON: what a later process needs to carry on
    began      INTEGER NOT NULL,     -- whether the engine is known to have stored it
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL
) STRICT;
CREATE INDEX sessions_by_workspace ON sessions (workspace, updated_at);
CREATE INDEX sessions_by_name ON sessions (name) WHERE name IS NOT NULL;

-- Other ids that lead to a session: one that a client chose, or one that the engine never stored.
CREATE TABLE aliases (
    alias   TEXT PRIMARY KEY,
    session INTEGER NOT NULL REFERENCES sessions
) STRICT;

CREATE TABLE turns (
    session            INTEGER NOT NULL REFERENCES sessions,
    number             INTEGER NOT NULL, -- from 1
    prompt             TEXT NOT NULL,
    message_id         TEXT,             -- the client's id for the prompt
    started_at         INTEGER NOT NULL,
    finished_at        INTEGER,          -- null while it runs, and after a crash
    state              TEXT,
    model              TEXT,
    input_tokens       INTEGER NOT NULL DEFAULT 0,
    output_tokens      INTEGER NOT NULL DEFAULT 0,
    cache_read_tokens  INTEGER NOT NULL DEFAULT 0,
    cache_write_tokens INTEGER NOT NULL DEFAULT 0,
    report             TEXT,             -- JSON
    PRIMARY KEY (session, number)
) STRICT;
CREATE INDEX unfinished_turns ON turns (session) WHERE finished_at IS NULL;
