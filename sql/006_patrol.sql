-- Since when its next round is awaited. NULL for a runner that does not patrol, which the gate leaves alone.
ALTER TABLE agent ADD COLUMN patrol_since BIGINT;
-- Why the gate is closed, and since when.
ALTER TABLE agent ADD COLUMN unhealthy TEXT;
ALTER TABLE agent ADD COLUMN unhealthy_at BIGINT;

-- A machine: an account on a host.
CREATE TABLE patrol_page (
    hash VARCHAR(12) PRIMARY KEY,
    host VARCHAR(255) NOT NULL,
    account VARCHAR(255) NOT NULL,
    last_seq BIGINT NOT NULL DEFAULT 0,
    updated_at BIGINT NOT NULL,
    -- The wiki has the sections up to here. The title is NULL until the page has rolled over.
    wiki_seq BIGINT NOT NULL DEFAULT 0,
    wiki_title VARCHAR(100),
    wiki_due_at BIGINT NOT NULL DEFAULT 0,
    wiki_error TEXT
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- A runner's part of its machine's row, as of its last round.
CREATE TABLE patrol_part (
    agent_id BIGINT PRIMARY KEY,
    page VARCHAR(12) NOT NULL,
    rounds BIGINT NOT NULL DEFAULT 0,
    round_id VARCHAR(12),
    recorded_at BIGINT,
    -- The usage snapshot, as JSON.
    totals VARCHAR(255),
    verdict VARCHAR(16),
    concern TEXT,
    faulty INT NOT NULL DEFAULT 0,
    -- fresh, stale, missing or failed
    heartbeat VARCHAR(16) NOT NULL DEFAULT 'missing',
    drifted INT NOT NULL DEFAULT 0,
    restart_due INT NOT NULL DEFAULT 0,
    -- NULL if they could not be counted.
    backlog INT,
    failing INT,
    FOREIGN KEY (agent_id) REFERENCES agent (id) ON DELETE CASCADE,
    FOREIGN KEY (page) REFERENCES patrol_page (hash)
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX patrol_part_by_page ON patrol_part (page);

CREATE TABLE patrol_section (
    page VARCHAR(12) NOT NULL,
    seq BIGINT NOT NULL,
    round_id VARCHAR(12) NOT NULL,
    -- The runner may have been deleted since.
    runner_id BIGINT NOT NULL,
    runner_kind VARCHAR(16) NOT NULL,
    runner_name VARCHAR(100) NOT NULL,
    recorded_at BIGINT NOT NULL,
    verdict VARCHAR(16) NOT NULL,
    -- The verdict, or the gate, is not that of the runner's round before.
    changed INT NOT NULL,
    -- JSON, compressed with zlib.
    findings MEDIUMBLOB NOT NULL,
    PRIMARY KEY (page, seq),
    FOREIGN KEY (page) REFERENCES patrol_page (hash) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- Runners that have turned unhealthy, until an alert has named them.
CREATE TABLE patrol_alert (
    agent_id BIGINT PRIMARY KEY,
    cause TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    FOREIGN KEY (agent_id) REFERENCES agent (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- The mirror of the directory.
CREATE TABLE patrol_wiki (
    id INT PRIMARY KEY,
    -- The wiki that the state here and in patrol_page is about.
    address TEXT NOT NULL,
    due_at BIGINT NOT NULL,
    mirrored_at BIGINT,
    error TEXT
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;
