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

-- Saved file contents, by git's id for them. The bytes lie apart so that `used_at` is cheap to set.
CREATE TABLE contents (
    key     INTEGER PRIMARY KEY,
    id      BLOB NOT NULL UNIQUE,
    size    INTEGER NOT NULL,
    used_at INTEGER NOT NULL
) STRICT;
CREATE TABLE content_bytes (
    key   INTEGER PRIMARY KEY REFERENCES contents ON DELETE CASCADE,
    bytes BLOB NOT NULL
) STRICT;
CREATE TABLE pruning (pruned_at INTEGER NOT NULL) STRICT;
INSERT INTO pruning VALUES (0);

-- Whole looks at a workspace. A turn's baseline is one of these and what differs from it.
CREATE TABLE trees (
    key       INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    read_at   INTEGER NOT NULL, -- when its oldest contents were saved; 0 if some may be gone
    bytes     BLOB NOT NULL
) STRICT;
CREATE INDEX trees_by_workspace ON trees (workspace);

-- One row for each open turn.
CREATE TABLE baselines (
    session INTEGER NOT NULL,
    number  INTEGER NOT NULL,
    tree    INTEGER REFERENCES trees, -- null if the workspace is not tracked
    rest    BLOB NOT NULL,
    audit   TEXT,                     -- JSON, once the turn's changes are recorded
    PRIMARY KEY (session, number),
    FOREIGN KEY (session, number) REFERENCES turns
) STRICT;

-- One row for each turn that changed files.
CREATE TABLE change_sets (
    session    INTEGER NOT NULL,
    number     INTEGER NOT NULL,
    shared     INTEGER NOT NULL,           -- someone else may have made some of the changes
    undone     INTEGER NOT NULL DEFAULT 0,
    in_part    INTEGER NOT NULL DEFAULT 0, -- an undo put back only some files, so it still stands
    unfinished INTEGER NOT NULL DEFAULT 0, -- an undo or redo has begun to move files
    notice     TEXT,                       -- what the agent has yet to be told of that
    changes    BLOB NOT NULL,
    PRIMARY KEY (session, number),
    FOREIGN KEY (session, number) REFERENCES turns
) STRICT;
CREATE INDEX unfinished_undos ON change_sets (session) WHERE unfinished;
CREATE INDEX untold_undos ON change_sets (session) WHERE notice IS NOT NULL;

-- What one turn's verdict means for the next: rejected changes, and a packet whose file was tampered with.
CREATE TABLE carried (
    session INTEGER PRIMARY KEY REFERENCES sessions,
    json    TEXT NOT NULL
) STRICT;

-- What a caller of the MCP server asked for, which holds for the session's later turns too.
CREATE TABLE terms (
    session INTEGER PRIMARY KEY REFERENCES sessions,
    json    TEXT NOT NULL
) STRICT;

-- Private copies of a user's files. The row outlives its directory, so that a resume can make that again.
CREATE TABLE worktrees (
    workspace  TEXT PRIMARY KEY,
    top        TEXT NOT NULL,    -- the workspace, or the directory above it that git knows
    origin     TEXT NOT NULL,    -- the user's own directory
    settled_at INTEGER NOT NULL, -- when it was last made or accepted
    settled    INTEGER NOT NULL, -- the last turn whose work has been accepted or discarded
    base       BLOB,             -- its files as it was made; null while it does not exist
    landed     BLOB NOT NULL     -- what has been accepted since
) STRICT;

-- Who is at work in which directory. A row counts while its holder's lock is taken.
CREATE TABLE occupants (
    holder     TEXT PRIMARY KEY,
    workspace  TEXT NOT NULL,
    access     INTEGER NOT NULL, -- 0 reads, 1 writes, 2 writes alone
    overlapped INTEGER NOT NULL
) STRICT;
