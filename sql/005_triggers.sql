-- Set by a rollback.
ALTER TABLE environment ADD COLUMN auto_paused INT NOT NULL DEFAULT 0;

-- The remote's default branch, once it is known.
ALTER TABLE project ADD COLUMN remote_head VARCHAR(1024);

-- Set for a task that keeps to the rules of `auto`: the number of its build, or of the build that it retries.
ALTER TABLE task ADD COLUMN auto_number BIGINT;

CREATE TABLE project_hook (
    project_id BIGINT PRIMARY KEY,
    -- Sealed like a credential.
    sealed_secret TEXT NOT NULL,
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- A webhook's call, a schedule's time or a poll's finding, and what became of it.
CREATE TABLE delivery (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    project_id BIGINT NOT NULL,
    source VARCHAR(16) NOT NULL,
    event VARCHAR(64) NOT NULL,
    -- The sender's own id for it.
    delivery_id VARCHAR(100),
    sender VARCHAR(100),
    ref VARCHAR(255),
    before_id VARCHAR(64),
    commit_id VARCHAR(64),
    subject VARCHAR(255),
    -- It tells where a ref that the project builds has moved to.
    tracked INT NOT NULL,
    -- JSON, for a debounced build.
    parameters MEDIUMTEXT NOT NULL,
    decision VARCHAR(16) NOT NULL,
    message TEXT NOT NULL,
    task_id BIGINT,
    -- Set while it is debounced.
    due_at BIGINT,
    created_at BIGINT NOT NULL,
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX delivery_by_project ON delivery (project_id, id);
CREATE INDEX delivery_by_time ON delivery (project_id, created_at);
CREATE INDEX delivery_by_ref ON delivery (project_id, ref, id);
CREATE INDEX delivery_by_sender ON delivery (project_id, delivery_id);
CREATE INDEX delivery_by_due ON delivery (due_at);

-- When each schedule and each poll is next due.
CREATE TABLE project_timer (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    project_id BIGINT NOT NULL,
    -- poll, or a digest of a schedule
    name VARCHAR(64) NOT NULL,
    due_at BIGINT NOT NULL,
    -- A schedule's last build.
    task_id BIGINT,
    -- A poll's probe while it is under way, the tip that it last saw, and why it last failed.
    command_id BIGINT,
    seen_commit VARCHAR(64),
    error TEXT,
    UNIQUE (project_id, name),
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX timer_by_due ON project_timer (due_at);
CREATE INDEX timer_by_command ON project_timer (command_id);
