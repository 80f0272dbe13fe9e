-- A dump of a SQLite database as the first release wrote it. Never edit it.
BEGIN TRANSACTION;
CREATE TABLE agent (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind VARCHAR(16) NOT NULL,
    name VARCHAR(100) NOT NULL,
    token_hash VARCHAR(64) NOT NULL UNIQUE,
    session VARCHAR(64),
    enabled INT NOT NULL DEFAULT 1,
    capacity INT NOT NULL DEFAULT 1,
    labels MEDIUMTEXT NOT NULL,
    description MEDIUMTEXT,
    sandbox VARCHAR(16),
    declining TEXT,
    stopping INT NOT NULL DEFAULT 0,
    refused_reports BIGINT NOT NULL DEFAULT 0,
    online_at BIGINT,
    last_heartbeat_at BIGINT,
    created_at BIGINT NOT NULL,
    UNIQUE (kind, name)
);
INSERT INTO "agent" VALUES(1,'agent','a','7f5032af7f1e19693d852cb14468e1fa88ca1a247afd418d654e41d1bd130b45','177944e0f607f469deebd49447a4a660',1,1,'[]','{"hostname": null, "ip": "127.0.0.1", "os": null, "arch": null, "version": null, "workspaceRoot": null, "gitKeyRoot": null, "config": null}',NULL,NULL,0,0,1798913018790,1798913018790,1798913018783);
INSERT INTO "agent" VALUES(2,'node','n','002348e0fb30f7979c710384a19f56e2a13b930f7b45c6569aac889a7cb22ccd','2c72c373774299391161676beed30460',1,1,'[]','{"hostname": null, "ip": "127.0.0.1", "os": null, "arch": null, "version": null, "workspaceRoot": null, "gitKeyRoot": null, "config": null}',NULL,NULL,0,0,1798913018795,1798913018795,1798913018792);
CREATE TABLE agent_command (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    agent_id BIGINT NOT NULL,
    task_id BIGINT,
    type VARCHAR(32) NOT NULL,
    request_key VARCHAR(64),
    payload MEDIUMTEXT NOT NULL,
    credential_ids TEXT NOT NULL,
    status VARCHAR(16) NOT NULL,
    offer_at BIGINT NOT NULL,
    last_report BIGINT NOT NULL DEFAULT 0,
    progress TEXT,
    result MEDIUMTEXT,
    result_at BIGINT,
    created_at BIGINT NOT NULL,
    acked_at BIGINT,
    progress_at BIGINT NOT NULL,
    UNIQUE (task_id, request_key),
    FOREIGN KEY (task_id) REFERENCES task (id) ON DELETE CASCADE
);
INSERT INTO "agent_command" VALUES(1,1,1,'run_task',NULL,'{"taskId":1,"maxLogBytes":1073741824,"build":{"projectId":1,"checkout":{"url":"git@example.com:shop.git","credential":null,"keyProjectId":null,"ref":null,"commit":null,"depth":null,"cache":true,"submodules":false,"lfs":false},"variables":{},"overrides":{"CI":"true","CICD_PROJECT":"shop","CICD_TASK_ID":"1","CICD_BUILD_NUMBER":"1","CICD_REF":"","CICD_COMMIT":""},"trusted":true,"secrets":{},"toolchains":[],"pipeline":{"steps":[{"name":null,"type":"shell","run":"true","shell":"sh","subDir":"","env":{},"timeoutSeconds":3600,"reports":[],"jdkId":null,"mavenId":null,"goId":null,"nodeId":null,"dockerId":null,"hbuilderxId":null,"image":null,"dockerfile":null,"buildArgs":null,"registry":null,"credential":null,"packConfig":null}],"artifacts":[{"name":"a","path":"a","to":"","as":null,"exclude":[],"store":true}]},"pipelineFile":null},"deploy":{"action":"deploy","environment":"live","targets":[{"id":1,"name":"t"}],"batch":1,"migrates":false}}','[]','expired',1798913021829,2,NULL,NULL,NULL,1798913018827,1798913018830,1798913018846);
INSERT INTO "agent_command" VALUES(2,2,1,'run_deploy','1:start','{"taskId":1,"maxLogBytes":1073741824,"phase":"start","keepAliveSeconds":30.0,"target":"t","release":{"name":"20270102-180338-build-1","path":"/srv/shop","turn":1798913018,"attempt":1798913018,"reuse":null,"formerPath":null,"inDoubt":false,"owner":"3e76afb6b7a97a54566ee2e1ef47ecb6","ownerLabel":"live of the project shop","landing":{"env":{},"secrets":{},"envFile":null,"shared":[],"prepare":null,"migrate":null,"stop":null,"start":null,"health":null,"after":null,"hookTimeoutSeconds":600,"keep":5},"variables":{"CI":"true","CICD_PROJECT":"shop","CICD_TASK_ID":"1","CICD_BUILD_NUMBER":"1","CICD_REF":"","CICD_COMMIT":"","CICD_ENVIRONMENT":"live","CICD_TARGET":"t"}},"archives":[]}','[]','done',1798913021843,0,NULL,'{"agentId":2,"ok":true,"message":"","reason":null,"live":"20270102-180338-build-1","artifacts":null,"durationMs":0,"taskId":1,"commandId":2,"phase":"start"}',1798913018845,1798913018841,1798913018844,1798913018844);
INSERT INTO "agent_command" VALUES(3,1,2,'run_task',NULL,'{"taskId":2,"maxLogBytes":1073741824,"build":{"projectId":1,"checkout":{"url":"git@example.com:shop.git","credential":null,"keyProjectId":null,"ref":null,"commit":null,"depth":null,"cache":true,"submodules":false,"lfs":false},"variables":{},"overrides":{"CI":"true","CICD_PROJECT":"shop","CICD_TASK_ID":"2","CICD_BUILD_NUMBER":"2","CICD_REF":"","CICD_COMMIT":""},"trusted":true,"secrets":{},"toolchains":[],"pipeline":{"steps":[{"name":null,"type":"shell","run":"true","shell":"sh","subDir":"","env":{},"timeoutSeconds":3600,"reports":[],"jdkId":null,"mavenId":null,"goId":null,"nodeId":null,"dockerId":null,"hbuilderxId":null,"image":null,"dockerfile":null,"buildArgs":null,"registry":null,"credential":null,"packConfig":null}],"artifacts":[{"name":"a","path":"a","to":"","as":null,"exclude":[],"store":true}]},"pipelineFile":null},"deploy":{"action":"deploy","environment":"live","targets":[{"id":1,"name":"t"}],"batch":1,"migrates":false}}','[]','expired',1798913021851,2,NULL,NULL,NULL,1798913018850,1798913018853,1798913018867);
INSERT INTO "agent_command" VALUES(4,2,2,'run_deploy','1:start','{"taskId":2,"maxLogBytes":1073741824,"phase":"start","keepAliveSeconds":30.0,"target":"t","release":{"name":"20270102-180339-build-2","path":"/srv/shop","turn":1798913019,"attempt":1798913019,"reuse":null,"formerPath":null,"inDoubt":false,"owner":"3e76afb6b7a97a54566ee2e1ef47ecb6","ownerLabel":"live of the project shop","landing":{"env":{},"secrets":{},"envFile":null,"shared":[],"prepare":null,"migrate":null,"stop":null,"start":null,"health":null,"after":null,"hookTimeoutSeconds":600,"keep":5},"variables":{"CI":"true","CICD_PROJECT":"shop","CICD_TASK_ID":"2","CICD_BUILD_NUMBER":"2","CICD_REF":"","CICD_COMMIT":"","CICD_ENVIRONMENT":"live","CICD_TARGET":"t"}},"archives":[]}','[]','done',1798913021863,0,NULL,'{"agentId":2,"ok":true,"message":"","reason":null,"live":"20270102-180339-build-2","artifacts":null,"durationMs":0,"taskId":2,"commandId":4,"phase":"start"}',1798913018866,1798913018859,1798913018865,1798913018865);
INSERT INTO "agent_command" VALUES(5,1,3,'run_task',NULL,'{"taskId":3,"maxLogBytes":1073741824,"build":{"projectId":1,"checkout":{"url":"git@example.com:shop.git","credential":null,"keyProjectId":null,"ref":null,"commit":null,"depth":null,"cache":true,"submodules":false,"lfs":false},"variables":{},"overrides":{"CI":"true","CICD_PROJECT":"shop","CICD_TASK_ID":"3","CICD_BUILD_NUMBER":"3","CICD_REF":"","CICD_COMMIT":""},"trusted":true,"secrets":{},"toolchains":[],"pipeline":{"steps":[{"name":null,"type":"shell","run":"true","shell":"sh","subDir":"","env":{},"timeoutSeconds":3600,"reports":[],"jdkId":null,"mavenId":null,"goId":null,"nodeId":null,"dockerId":null,"hbuilderxId":null,"image":null,"dockerfile":null,"buildArgs":null,"registry":null,"credential":null,"packConfig":null}],"artifacts":[{"name":"a","path":"a","to":"","as":null,"exclude":[],"store":true}]},"pipelineFile":null},"deploy":null}','[]','expired',1798913021873,2,NULL,NULL,NULL,1798913018871,1798913018877,1798913018888);
CREATE TABLE app_user (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    username VARCHAR(100) NOT NULL UNIQUE,
    password_hash VARCHAR(255) NOT NULL,
    admin INT NOT NULL DEFAULT 0,
    enabled INT NOT NULL DEFAULT 1,
    token_version INT NOT NULL DEFAULT 1,
    created_at BIGINT NOT NULL
);
INSERT INTO "app_user" VALUES(1,'admin','no password',1,1,1,1798913018729);
CREATE TABLE artifact (
    task_id BIGINT NOT NULL,
    seq INT NOT NULL,
    name VARCHAR(100) NOT NULL,
    destination TEXT NOT NULL,
    store VARCHAR(16) NOT NULL,
    size BIGINT NOT NULL,
    sha256 VARCHAR(64) NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (task_id, seq),
    FOREIGN KEY (task_id) REFERENCES task (id) ON DELETE CASCADE
);
INSERT INTO "artifact" VALUES(1,1,'a','','artifact',10,'f704638b5ae224c9b2460440bbd785a1691f2572d829a7476b291a965a08320a',1798913018833);
INSERT INTO "artifact" VALUES(2,1,'a','','artifact',10,'0984b8a8a5d5cffea9bf00c894d3be1cdab7fbe2e01fc3744c918759ad19355e',1798913018855);
INSERT INTO "artifact" VALUES(3,1,'a','','artifact',10,'3a8c8a9a51a19a6cf7566628936a686a3ef514c68f28684a329b64acb1c20c5a',1798913018882);
CREATE TABLE credential (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name VARCHAR(100) NOT NULL UNIQUE,
    type VARCHAR(16) NOT NULL,
    username VARCHAR(255),
    sealed_value MEDIUMTEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);
INSERT INTO "credential" VALUES(1,'word','secret',NULL,'gAAAAABrOTv6q__PfGQ9eXOlbgeN6PMVg-ymN3G18zqS9tqFnqSO8_nblkVupuWydW7F9F-SoQBUUW4YTaTQL_CTarKLCOy9GA==',1798913018774,1798913018774);
CREATE TABLE deployment (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
);
INSERT INTO "deployment" VALUES(1,1,1,'20270102-180338-build-1','/srv/shop',1,1798913018,1,NULL,1);
INSERT INTO "deployment" VALUES(2,1,1,'20270102-180339-build-2','/srv/shop',2,1798913019,2,1,1);
CREATE TABLE environment (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project_id BIGINT NOT NULL,
    name VARCHAR(100) NOT NULL,
    owner VARCHAR(32) NOT NULL,
    last_turn BIGINT NOT NULL DEFAULT 0,
    UNIQUE (project_id, name),
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
);
INSERT INTO "environment" VALUES(1,1,'live','3e76afb6b7a97a54566ee2e1ef47ecb6',1798913019);
CREATE TABLE git_key (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    agent_id BIGINT NOT NULL,
    project_id BIGINT,
    algorithm VARCHAR(32) NOT NULL,
    public_key TEXT NOT NULL,
    fingerprint VARCHAR(100) NOT NULL,
    comment VARCHAR(255) NOT NULL,
    path TEXT NOT NULL,
    status VARCHAR(16) NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (agent_id, fingerprint),
    FOREIGN KEY (agent_id) REFERENCES agent (id) ON DELETE CASCADE
);
CREATE TABLE installation (
    id INT PRIMARY KEY,
    jwt_secret_check VARCHAR(64) NOT NULL,
    encrypt_key_check VARCHAR(64) NOT NULL
);
INSERT INTO "installation" VALUES(1,'e040d2104205263d3a36a03d0b4f005c2075ca5dcb1a49a198c48198ce70b300','f44a9f36a860bb85bf58f893d6b87f164e24342786527b763d4da09e5b88b240');
CREATE TABLE project (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name VARCHAR(100) UNIQUE,
    revision INT NOT NULL,
    last_task_number BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);
INSERT INTO "project" VALUES(1,'shop',1,3,1798913018803,1798913018803);
CREATE TABLE project_link (
    linked_table VARCHAR(32) NOT NULL,
    linked_id BIGINT NOT NULL,
    project_id BIGINT NOT NULL,
    PRIMARY KEY (linked_table, linked_id, project_id),
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
);
INSERT INTO "project_link" VALUES('target_server',1,1);
CREATE TABLE project_revision (
    project_id BIGINT NOT NULL,
    revision INT NOT NULL,
    document MEDIUMTEXT NOT NULL,
    PRIMARY KEY (project_id, revision),
    FOREIGN KEY (project_id) REFERENCES project (id) ON DELETE CASCADE
);
INSERT INTO "project_revision" VALUES(1,1,'{"steps":[{"type":"shell","run":"true","shell":"sh","subDir":"","env":{},"timeoutSeconds":3600,"reports":[]}],"artifacts":[{"name":"a","path":"a","to":"","exclude":[],"store":true}],"name":"shop","git":{"url":"git@example.com:shop.git","keyScope":"agent","cache":true,"submodules":false,"lfs":false},"parameters":[],"env":{},"secrets":{},"resources":[],"environments":[{"env":{},"secrets":{},"shared":[],"hookTimeoutSeconds":600,"keep":5,"name":"live","targets":[{"target":"1","env":{}}],"path":"/srv/shop","approval":false,"batch":1}]}');
CREATE TABLE resource (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name VARCHAR(100) NOT NULL UNIQUE,
    type VARCHAR(16) NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE TABLE resource_agent (
    resource_id BIGINT NOT NULL,
    agent_id BIGINT NOT NULL,
    path TEXT,
    PRIMARY KEY (resource_id, agent_id),
    FOREIGN KEY (resource_id) REFERENCES resource (id) ON DELETE CASCADE,
    FOREIGN KEY (agent_id) REFERENCES agent (id)
);
CREATE TABLE schema_migration (version INT PRIMARY KEY, applied_at BIGINT NOT NULL);
INSERT INTO "schema_migration" VALUES(1,1798913018726);
CREATE TABLE target_record (
    environment_id BIGINT NOT NULL,
    target_id BIGINT NOT NULL,
    deployment_id BIGINT,
    pending VARCHAR(64),
    turn BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (environment_id, target_id),
    FOREIGN KEY (environment_id) REFERENCES environment (id) ON DELETE CASCADE
);
INSERT INTO "target_record" VALUES(1,1,2,NULL,1798913019,1798913018866);
CREATE TABLE target_server (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name VARCHAR(100) NOT NULL UNIQUE,
    mode VARCHAR(16) NOT NULL,
    node_id BIGINT,
    host VARCHAR(255),
    port INT,
    ssh_user VARCHAR(100),
    credential_id BIGINT,
    jump_id BIGINT,
    host_key TEXT,
    offered_host_key TEXT,
    created_at BIGINT NOT NULL,
    FOREIGN KEY (credential_id) REFERENCES credential (id),
    FOREIGN KEY (jump_id) REFERENCES target_server (id),
    FOREIGN KEY (node_id) REFERENCES agent (id)
);
INSERT INTO "target_server" VALUES(1,'t','node',2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798913018797);
CREATE TABLE task (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project_id BIGINT NOT NULL,
    revision INT NOT NULL,
    number BIGINT NOT NULL,
    kind VARCHAR(16) NOT NULL,
    status VARCHAR(16) NOT NULL,
    priority INT NOT NULL DEFAULT 0,
    queue_seq BIGINT,
    trusted INT NOT NULL,
    needs VARCHAR(600) NOT NULL,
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
    action VARCHAR(16),
    environment VARCHAR(100),
    environment_id BIGINT,
    target_ids MEDIUMTEXT NOT NULL,
    build_id BIGINT,
    build_number BIGINT NOT NULL,
    origin_id BIGINT,
    superseded INT NOT NULL DEFAULT 0,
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
);
INSERT INTO "task" VALUES(1,1,1,1,'build','success',0,1,1,'trusted',NULL,NULL,1798913018,1,0,'manual','admin',NULL,NULL,NULL,'deploy','live',1,'[1]',NULL,1,NULL,0,0,'{}','checkout',100,NULL,NULL,'[{"name": "step 1", "status": "skipped"}]','[{"name": "t", "status": "skipped"}]',NULL,0,0,0,1,1798913018816,1798913018826,1798913018846);
INSERT INTO "task" VALUES(2,1,1,2,'build','success',0,2,1,'trusted',NULL,NULL,1798913019,1,0,'manual','admin',NULL,NULL,NULL,'deploy','live',1,'[1]',NULL,2,NULL,0,0,'{}','checkout',100,NULL,NULL,'[{"name": "step 1", "status": "skipped"}]','[{"name": "t", "status": "skipped"}]',NULL,0,0,0,1,1798913018848,1798913018850,1798913018867);
INSERT INTO "task" VALUES(3,1,1,3,'build','failed',0,3,1,'trusted',NULL,NULL,NULL,1,0,'manual','admin',NULL,NULL,NULL,NULL,NULL,NULL,'[]',NULL,3,NULL,0,0,'{}','checkout',0,NULL,NULL,'[{"name": "step 1", "status": "skipped"}]','[]',NULL,0,0,0,1,1798913018869,1798913018871,1798913018888);
CREATE TABLE task_log (
    task_id BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    runs MEDIUMTEXT NOT NULL,
    data MEDIUMBLOB NOT NULL,
    PRIMARY KEY (task_id, last_seq),
    FOREIGN KEY (task_id) REFERENCES task (id) ON DELETE CASCADE
);
INSERT INTO "task_log" VALUES(1,1,'[[1,1700000000001,"step"]]',X'28B52FFD20129100006275696C64696E67203120E6A78BE5BBBA0A');
INSERT INTO "task_log" VALUES(2,1,'[[1,1700000000001,"step"]]',X'28B52FFD20129100006275696C64696E67203220E6A78BE5BBBA0A');
INSERT INTO "task_log" VALUES(3,1,'[[1,1700000000001,"step"]]',X'28B52FFD20129100006275696C64696E67203320E6A78BE5BBBA0A');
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
);
CREATE TABLE wake_event (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    origin VARCHAR(32) NOT NULL,
    topics MEDIUMTEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX task_queue ON task (status, priority DESC, queue_seq);
CREATE INDEX task_by_needs ON task (status, needs);
CREATE INDEX task_by_status ON task (status, id);
CREATE INDEX task_by_project_status ON task (project_id, status, id);
CREATE INDEX task_by_environment ON task (environment_id, status);
CREATE INDEX task_by_agent ON task (agent_id, status);
CREATE INDEX agent_command_by_status ON agent_command (status, agent_id);
CREATE INDEX artifact_by_store ON artifact (store);
CREATE INDEX deployment_by_origin ON deployment (environment_id, origin_task_id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('app_user',1);
INSERT INTO "sqlite_sequence" VALUES('credential',1);
INSERT INTO "sqlite_sequence" VALUES('agent',2);
INSERT INTO "sqlite_sequence" VALUES('target_server',1);
INSERT INTO "sqlite_sequence" VALUES('project',1);
INSERT INTO "sqlite_sequence" VALUES('environment',1);
INSERT INTO "sqlite_sequence" VALUES('task',3);
INSERT INTO "sqlite_sequence" VALUES('agent_command',5);
INSERT INTO "sqlite_sequence" VALUES('deployment',2);
COMMIT;
