-- Times are milliseconds since 1970, on the database's clock.
-- The versioned comments give MySQL and MariaDB exact string equality; SQLite skips them.

CREATE TABLE installation (
    id INT PRIMARY KEY,
    -- Digests that tell an instance whether it has this database's secrets.
    jwt_secret_check VARCHAR(64) NOT NULL,
    encrypt_key_check VARCHAR(64) NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- Hints from one process to the others. Nothing depends on one arriving.
CREATE TABLE wake_event (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    origin VARCHAR(32) NOT NULL,
    topics MEDIUMTEXT NOT NULL,
    created_at BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE app_user (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    username VARCHAR(100) NOT NULL UNIQUE,
    password_hash VARCHAR(255) NOT NULL,
    admin INT NOT NULL DEFAULT 0,
    enabled INT NOT NULL DEFAULT 1,
    -- Part of every JWT. Raising it ends them all.
    token_version INT NOT NULL DEFAULT 1,
    created_at BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- Agents and nodes.
CREATE TABLE agent (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    kind VARCHAR(16) NOT NULL,
    name VARCHAR(100) NOT NULL,
    token_hash VARCHAR(64) NOT NULL UNIQUE,
    session VARCHAR(64),
    enabled INT NOT NULL DEFAULT 1,
    capacity INT NOT NULL DEFAULT 1,
    labels MEDIUMTEXT NOT NULL,
    -- What the runner said of itself when it registered, as JSON.
    description MEDIUMTEXT,
    -- on, off or missing
    sandbox VARCHAR(16),
    -- Why it takes no new work for now.
    declining TEXT,
    -- Then it takes not even a rollback.
    stopping INT NOT NULL DEFAULT 0,
    refused_reports BIGINT NOT NULL DEFAULT 0,
    -- NULL from being disabled until the next heartbeat.
    online_at BIGINT,
    last_heartbeat_at BIGINT,
    created_at BIGINT NOT NULL,
    UNIQUE (kind, name)
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- Public halves only.
CREATE TABLE git_key (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    agent_id BIGINT NOT NULL,
    -- NULL for the agent's own key.
    project_id BIGINT,
    algorithm VARCHAR(32) NOT NULL,
    public_key TEXT NOT NULL,
    fingerprint VARCHAR(100) NOT NULL,
    comment VARCHAR(255) NOT NULL,
    path TEXT NOT NULL,
    -- active, replaced or revoked
    status VARCHAR(16) NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (agent_id, fingerprint),
    FOREIGN KEY (agent_id) REFERENCES agent (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE resource (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    name VARCHAR(100) NOT NULL UNIQUE,
    type VARCHAR(16) NOT NULL,
    created_at BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE resource_agent (
    resource_id BIGINT NOT NULL,
    agent_id BIGINT NOT NULL,
    path TEXT,
    PRIMARY KEY (resource_id, agent_id),
    FOREIGN KEY (resource_id) REFERENCES resource (id) ON DELETE CASCADE,
    FOREIGN KEY (agent_id) REFERENCES agent (id)
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE credential (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    name VARCHAR(100) NOT NULL UNIQUE,
    type VARCHAR(16) NOT NULL,
    username VARCHAR(255),
    -- A Fernet token, under a key derived from auth.encryptKey.
    sealed_value MEDIUMTEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE target_server (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    name VARCHAR(100) NOT NULL UNIQUE,
    mode VARCHAR(16) NOT NULL,
    node_id BIGINT,
    host VARCHAR(255),
    port INT,
    ssh_user VARCHAR(100),
    credential_id BIGINT,
    jump_id BIGINT,
    host_key TEXT,
    -- A key that the host has shown in place of the pinned one.
    offered_host_key TEXT,
    created_at BIGINT NOT NULL,
    FOREIGN KEY (credential_id) REFERENCES credential (id),
    FOREIGN KEY (jump_id) REFERENCES target_server (id),
    FOREIGN KEY (node_id) REFERENCES agent (id)
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE project (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    -- NULL once deleted. The sweep then removes its history in small batches.
    name VARCHAR(100) UNIQUE,
    revision INT NOT NULL,
    last_task_number BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- Never changed, so a task's snapshot is just a revision number.
CREATE TABLE project_revision (
    project_id BIGINT NOT NULL,
    revision INT NOT NULL,
    document MEDIUMTEXT NOT NULL,
    PRIMARY KEY (project_id, revision),
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- The targets, resources and credentials that each project's current revision refers to.
CREATE TABLE project_link (
    linked_table VARCHAR(32) NOT NULL,
    linked_id BIGINT NOT NULL,
    project_id BIGINT NOT NULL,
    PRIMARY KEY (linked_table, linked_id, project_id),
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE environment (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    project_id BIGINT NOT NULL,
    name VARCHAR(100) NOT NULL,
    -- Marks a path on a target as this environment's. Random, since ids repeat across installations.
    owner VARCHAR(32) NOT NULL,
    last_turn BIGINT NOT NULL DEFAULT 0,
    UNIQUE (project_id, name),
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE task (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    project_id BIGINT NOT NULL,
    revision INT NOT NULL,
    number BIGINT NOT NULL,
    kind VARCHAR(16) NOT NULL,
    status VARCHAR(16) NOT NULL,
    priority INT NOT NULL DEFAULT 0,
    queue_seq BIGINT,
    trusted INT NOT NULL,
    -- What it asks of an agent, in one value that the dispatcher can group by.
    needs VARCHAR(600) NOT NULL,
    -- Set only while held. The two unique keys are "one build per project" and "one deploy per environment".
    building_project_id BIGINT UNIQUE,
    deploying_environment_id BIGINT UNIQUE,
    turn BIGINT,
    agent_id BIGINT,
    cancel_requested INT NOT NULL DEFAULT 0,
    trigger_kind VARCHAR(16) NOT NULL,
    triggered_by VARCHAR(100),
    ref VARCHAR(1024),
    commit_id VARCHAR(64),
    commit_message TEXT,
    -- What it does to its environment: deploy, rollback, restart, or undo for a lost agent's deploy.
    action VARCHAR(16),
    environment VARCHAR(100),
    environment_id BIGINT,
    target_ids MEDIUMTEXT NOT NULL,
    -- The build whose artifacts it lands, if that is not itself.
    build_id BIGINT,
    build_number BIGINT NOT NULL,
    -- The deploy that a rollback returns to, or that an undo takes back.
    origin_id BIGINT,
    -- A rollback came after this build was requested, so it must not deploy.
    superseded INT NOT NULL DEFAULT 0,
    -- Its relayed artifacts are gone.
    archives_lost INT NOT NULL DEFAULT 0,
    parameters MEDIUMTEXT NOT NULL,
    phase VARCHAR(16),
    progress INT NOT NULL DEFAULT 0,
    message TEXT,
    reason VARCHAR(64),
    steps MEDIUMTEXT NOT NULL,
    targets MEDIUMTEXT NOT NULL,
    image VARCHAR(1024),
    tests_total BIGINT NOT NULL DEFAULT 0,
    tests_failed BIGINT NOT NULL DEFAULT 0,
    tests_skipped BIGINT NOT NULL DEFAULT 0,
    log_lines BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    started_at BIGINT,
    finished_at BIGINT,
    UNIQUE (project_id, number),
    FOREIGN KEY (project_id) REFERENCES project (id)
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX task_queue ON task (status, priority DESC, queue_seq);
CREATE INDEX task_by_needs ON task (status, needs);
CREATE INDEX task_by_status ON task (status, id);
CREATE INDEX task_by_project_status ON task (project_id, status, id);
CREATE INDEX task_by_environment ON task (environment_id, status);
CREATE INDEX task_by_agent ON task (agent_id, status);

CREATE TABLE agent_command (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    agent_id BIGINT NOT NULL,
    task_id BIGINT,
    type VARCHAR(32) NOT NULL,
    -- Makes a request for a relayed phase safe to repeat.
    request_key VARCHAR(64),
    payload MEDIUMTEXT NOT NULL,
    -- JSON: the credentials whose values are added to the payload when it is handed over.
    credential_ids TEXT NOT NULL,
    -- pending, claimed, acked; then done, rejected or expired
    status VARCHAR(16) NOT NULL,
    offer_at BIGINT NOT NULL,
    -- The number of the last report taken from this command's runner.
    last_report BIGINT NOT NULL DEFAULT 0,
    progress TEXT,
    result MEDIUMTEXT,
    result_at BIGINT,
    created_at BIGINT NOT NULL,
    acked_at BIGINT,
    progress_at BIGINT NOT NULL,
    UNIQUE (task_id, request_key),
    FOREIGN KEY (task_id) REFERENCES task (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX agent_command_by_status ON agent_command (status, agent_id);

-- A run of whole lines, as zstd. `runs` is JSON: [[line count, time, source], ...].
CREATE TABLE task_log (
    task_id BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    runs MEDIUMTEXT NOT NULL,
    data MEDIUMBLOB NOT NULL,
    PRIMARY KEY (task_id, last_seq),
    FOREIGN KEY (task_id) REFERENCES task (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE artifact (
    task_id BIGINT NOT NULL,
    seq INT NOT NULL,
    name VARCHAR(100) NOT NULL,
    -- Its folder in a release.
    destination TEXT NOT NULL,
    -- artifact or relay
    store VARCHAR(16) NOT NULL,
    size BIGINT NOT NULL,
    sha256 VARCHAR(64) NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (task_id, seq),
    FOREIGN KEY (task_id) REFERENCES task (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX artifact_by_store ON artifact (store);

CREATE TABLE test_case (
    task_id BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    step VARCHAR(255) NOT NULL,
    suite TEXT NOT NULL,
    name TEXT NOT NULL,
    status VARCHAR(16) NOT NULL,
    duration_ms BIGINT,
    message TEXT,
    details TEXT,
    PRIMARY KEY (task_id, seq),
    FOREIGN KEY (task_id) REFERENCES task (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- A release that was started on a target.
CREATE TABLE deployment (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    environment_id BIGINT NOT NULL,
    target_id BIGINT NOT NULL,
    release_name VARCHAR(100) NOT NULL,
    path TEXT NOT NULL,
    origin_task_id BIGINT NOT NULL,
    origin_turn BIGINT NOT NULL,
    build_id BIGINT NOT NULL,
    before_id BIGINT,
    was_live INT NOT NULL DEFAULT 0,
    UNIQUE (environment_id, target_id, release_name),
    FOREIGN KEY (environment_id) REFERENCES environment (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX deployment_by_origin ON deployment (environment_id, origin_task_id);

-- What each target runs. While `pending` is set, that is unknown.
CREATE TABLE target_record (
    environment_id BIGINT NOT NULL,
    target_id BIGINT NOT NULL,
    deployment_id BIGINT,
    pending VARCHAR(64),
    turn BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (environment_id, target_id),
    FOREIGN KEY (environment_id) REFERENCES environment (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;
