-- Lets retention find old tasks, unused revisions and the releases to keep without reading all of history.

CREATE INDEX task_by_age ON task (project_id, finished_at);
CREATE INDEX task_by_revision ON task (project_id, revision);
CREATE INDEX deployment_by_target ON deployment (environment_id, target_id, was_live, id);
CREATE INDEX deployment_by_build ON deployment (build_id);
CREATE INDEX deployment_by_before ON deployment (before_id);
