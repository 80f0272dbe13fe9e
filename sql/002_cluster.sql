-- The lease. A holder is a process: the instance's id, then # and a nonce.
CREATE TABLE cluster_leader (
    name VARCHAR(64) PRIMARY KEY,
    holder VARCHAR(400) NOT NULL,
    expire_at BIGINT NOT NULL,
    -- Rises with each change of holder.
    epoch BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- One row for each start of an instance, shared by its workers.
CREATE TABLE cluster_instance (
    boot VARCHAR(32) PRIMARY KEY,
    instance_id VARCHAR(320) NOT NULL,
    hostname VARCHAR(255) NOT NULL,
    ip VARCHAR(255) NOT NULL,
    port INT NOT NULL,
    version VARCHAR(64) NOT NULL,
    role VARCHAR(16) NOT NULL,
    local_storage INT NOT NULL,
    -- The trouble that has been alerted and is not over: offline or degraded.
    alerted VARCHAR(16),
    started_at BIGINT NOT NULL,
    last_heartbeat_at BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE cluster_setting (
    id INT PRIMARY KEY,
    -- JSON
    alert_channel_ids TEXT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE channel (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    name VARCHAR(100) NOT NULL UNIQUE,
    type VARCHAR(16) NOT NULL,
    -- JSON, sealed like a credential, since a robot's URL is one.
    sealed_settings TEXT NOT NULL,
    created_at BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- Alerts, notifications and commit statuses, each stored with the change that causes it.
CREATE TABLE outbox_message (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    -- The same on each attempt, so that a receiver can tell a repeat.
    delivery_id VARCHAR(36) NOT NULL,
    -- alert, notification, status or test
    kind VARCHAR(16) NOT NULL,
    event VARCHAR(32) NOT NULL,
    -- A channel, or a project's Git host. A lane that is stuck holds up no other.
    lane VARCHAR(64) NOT NULL,
    -- Messages with the same lane and subject are sent in order. Only commit statuses have subjects.
    subject VARCHAR(32) NOT NULL DEFAULT '',
    -- Set only during an attempt. The unique key is "one attempt at a time in a lane".
    sending_lane VARCHAR(64) UNIQUE,
    channel_id BIGINT,
    project_id BIGINT,
    task_id BIGINT,
    -- JSON
    payload MEDIUMTEXT NOT NULL,
    -- pending; then sent, failed or skipped
    status VARCHAR(16) NOT NULL,
    attempts INT NOT NULL DEFAULT 0,
    -- The next attempt. During an attempt, when its sender counts as dead.
    due_at BIGINT NOT NULL,
    error TEXT,
    created_at BIGINT NOT NULL,
    retried_at BIGINT,
    -- The end of the last attempt.
    tried_at BIGINT,
    finished_at BIGINT
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX outbox_by_status ON outbox_message (status, lane, subject, id);
CREATE INDEX outbox_by_subject ON outbox_message (subject, task_id);
CREATE INDEX outbox_by_attempt ON outbox_message (channel_id, tried_at);
CREATE INDEX outbox_by_channel ON outbox_message (channel_id, id);
CREATE INDEX outbox_by_project ON outbox_message (project_id, id);
CREATE INDEX outbox_by_task ON outbox_message (task_id);
CREATE INDEX outbox_by_kind ON outbox_message (kind, id);
