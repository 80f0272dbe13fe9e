import shutil

import pytest


@pytest.fixture
def site(shared_site):
    return shared_site


@pytest.fixture
def repository(site):
    return site.add_repository({"file": "one"})


@pytest.fixture
def project(site, repository):
    return site.add_project("cat file", repository=repository)


def workspace_of(site, project):
    return site.agent.folder / "workspace" / str(project["id"])


def built(site, project, **request):
    return site.printed(site.build(project, **request))[0]


def test_the_cache_keeps_untracked_files_but_never_a_stale_artifact(site, repository):
    script = "ls -d cache out/* 2>/dev/null || true; cat file; echo dirty >file"
    script += "; mkdir -p cache out; touch out/$CICD_BUILD_NUMBER.jar"
    project = site.add_project(
        script, repository=repository, artifacts=[{"name": "jar", "path": "out/*.jar", "as": "a"}]
    )
    site.build(project)
    repository.commit({"file": "two"})

    assert site.printed(site.build(project)) == ["cache", "two"]


def test_without_the_cache_nothing_is_kept(site, repository):
    project = site.add_project(
        "[ ! -e left ]; mkdir -p left/over; chmod 500 left", repository=repository, git={"cache": False}
    )
    site.build(project)
    site.build(project)
    assert not workspace_of(site, project).exists()


def test_the_requested_commit_is_built_although_the_branch_has_moved_on(site, repository, project):
    first = repository.git("rev-parse", "HEAD")
    for number in range(55):
        repository.git("commit", "--allow-empty", "-m", str(number))
    repository.commit({"file": "two"})

    assert built(site, project, commit=first) == "one"
    assert site.build(project, commit=first[:8].upper())["commit"] == first
    assert built(site, project) == "two"


def test_a_commit_must_be_in_the_history_of_its_ref(site, repository, project):
    repository.git("checkout", "-b", "other")
    foreign = repository.commit({"file": "other"})
    assert built(site, project, ref="other") == "other"

    site.build(project, "failed", "commit_not_found", commit=foreign)


def test_the_cache_follows_a_force_push(site, repository, project):
    repository.commit({"file": "two"})
    assert built(site, project) == "two"
    repository.git("reset", "--hard", "HEAD~")
    assert built(site, project) == "one"


def test_a_bare_name_means_the_branch_and_a_full_ref_what_it_names(site, repository, project):
    repository.git("tag", "-a", "release", "-m", "annotated")
    repository.git("tag", "v1")
    repository.git("checkout", "-b", "release")
    repository.commit({"file": "branch"})

    assert built(site, project, ref="release") == "branch"
    assert built(site, project, ref="refs/tags/release") == "one"
    assert site.build(project, ref="v1")["ref"] == "refs/tags/v1"


def test_with_no_branch_the_remotes_head_is_built(site, repository):
    repository.git("checkout", "-b", "trunk$(x);y")
    repository.commit({"file": "trunk"}, message="Ship it 🚀 中文")

    task = site.build(site.add_project("cat file", repository=repository, git={"branch": None}))

    assert (task["ref"], task["commitMessage"]) == ("refs/heads/trunk$(x);y", "Ship it 🚀 中文")


def test_depth_limits_the_history_and_zero_fetches_all_with_tags(site, repository):
    repository.git("tag", "v1")
    repository.commit({})
    project = site.add_project("git rev-list --count HEAD; git tag", repository=repository)
    assert site.printed(site.build(project)) == ["1"]

    full = site.change_project(project, git=project["git"] | {"depth": 0})
    assert site.printed(site.build(full)) == ["2", "v1"]


def lock_files(git):
    for name in ("index.lock", "shallow.lock", "HEAD.lock", "refs/remotes/origin/main.lock"):
        (git / name).touch()


def damage_objects(git):
    for path in (git / "objects").rglob("*"):
        if path.is_file():
            path.unlink()
            path.write_bytes(b"garbage")


@pytest.mark.parametrize(
    "damage", [lock_files, damage_objects, shutil.rmtree, lambda git: (git / "HEAD").write_text("x")]
)
def test_a_damaged_workspace_is_repaired(site, repository, project, damage):
    site.build(project)
    damage(workspace_of(site, project) / ".git")
    repository.commit({"other": "new"})

    assert built(site, project) == "one"


def test_a_wrong_ref_or_an_absent_remote_is_named_and_keeps_the_cache(site, repository, project):
    site.build(project)

    assert "refs/heads/nope" in site.build(project, "failed", "ref_not_found", ref="refs/heads/nope")["message"]
    shutil.rmtree(repository.path)
    assert "git.url" in site.build(project, "failed", "checkout_failed")["message"]
    assert (workspace_of(site, project) / "file").exists()


def test_the_agents_git_runs_nothing_that_a_step_planted(site, repository):
    script = """
        mkdir -p .git/hooks .git/info
        printf '#!/bin/sh\\ntouch "%s/planted"\\n' "$PWD" >.git/hooks/post-checkout; chmod +x .git/hooks/post-checkout
        git config core.fsmonitor "$PWD/.git/hooks/post-checkout"
        git config filter.x.smudge "$PWD/.git/hooks/post-checkout"; echo '* filter=x' >.git/info/attributes
    """
    project = site.add_project(script, repository=repository)
    site.build(project)
    repository.commit({"file": "two"})

    site.build(project)

    assert not (workspace_of(site, project) / "planted").exists()


@pytest.mark.parametrize(
    ("path", "setup"),
    [
        ("dist", "mkdir -p out; ln -s out dist"),
        ("out/*.js", "git init -q out"),
        ("out", "mkdir out"),
        (".", "mkdir out"),
    ],
)
def test_nothing_stale_ships_wherever_it_hides(site, repository, path, setup):
    script = f"{setup}; chmod 755 out; touch out/$CICD_BUILD_NUMBER.js; chmod 555 out"
    project = site.add_project(script, repository=repository, artifacts=[{"name": "a", "path": path}])
    site.build(project)
    assert [file.name for file in site.unpack_artifact(site.build(project), "a").rglob("*.js")] == ["2.js"]


def test_a_steps_edits_and_tags_do_not_outlive_it(site, repository):
    script = "cat file; git tag; git update-index --skip-worktree file; echo stamped >file; git tag mine"
    project = site.add_project(script, repository=repository, git={"depth": 0})
    assert [site.printed(site.build(project)) for _ in range(2)] == [["one"]] * 2
