CREATE TABLE project_member (
    user_id BIGINT NOT NULL,
    project_id BIGINT NOT NULL,
    -- viewer, developer or maintainer
    role VARCHAR(16) NOT NULL,
    PRIMARY KEY (user_id, project_id),
    FOREIGN KEY (user_id) REFERENCES app_user (id) ON DELETE CASCADE,
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX member_by_project ON project_member (project_id);

CREATE TABLE api_token (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    user_id BIGINT NOT NULL,
    name VARCHAR(100) NOT NULL,
    token_hash VARCHAR(64) NOT NULL UNIQUE,
    -- all, read or metrics
    scope VARCHAR(16) NOT NULL,
    expires_at BIGINT,
    last_used_at BIGINT,
    created_at BIGINT NOT NULL,
    UNIQUE (user_id, name),
    FOREIGN KEY (user_id) REFERENCES app_user (id) ON DELETE CASCADE
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- Kept for names that no user has too, so that a lock does not tell which exist.
CREATE TABLE sign_in_failure (
    username VARCHAR(100) PRIMARY KEY,
    failures INT NOT NULL,
    last_failure_at BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

-- It has names in place of foreign keys, so that an entry outlives its user and its subject.
CREATE TABLE audit_entry (
    id BIGINT PRIMARY KEY AUTO_INCREMENT,
    username VARCHAR(100),
    token_name VARCHAR(100),
    ip VARCHAR(64),
    action VARCHAR(64) NOT NULL,
    project_id BIGINT,
    subject VARCHAR(255) NOT NULL,
    -- JSON
    details TEXT NOT NULL,
    created_at BIGINT NOT NULL
) /*!40101 ENGINE=InnoDB CHARSET=utf8mb4 */ /*!80017 COLLATE=utf8mb4_0900_bin */ /*M!100202 COLLATE=utf8mb4_nopad_bin */;

CREATE INDEX audit_by_user ON audit_entry (username, id);
CREATE INDEX audit_by_project ON audit_entry (project_id, id);
CREATE INDEX audit_by_action ON audit_entry (action, id);
