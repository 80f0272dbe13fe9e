-- Set once a finished task is part of task_count.
ALTER TABLE task ADD COLUMN counted INT NOT NULL DEFAULT 0;

CREATE TABLE task_count (
    project_id BIGINT NOT NULL,
    kind VARCHAR(16) NOT NULL,
    status VARCHAR(16) NOT NULL,
    tasks BIGINT NOT NULL,
    PRIMARY KEY (project_id, kind, status),
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX task_to_count ON task (counted, status, project_id, kind);
CREATE INDEX task_by_kind ON task (kind, id);
CREATE INDEX task_by_project_kind ON task (project_id, kind, number);
CREATE INDEX outbox_by_outcome ON outbox_message (status, id);
CREATE INDEX deployment_by_environment ON deployment (environment_id, was_live, id);
