# shellcheck shell=sh disable=SC2154,SC2034
# Part of land.sh: putting a release into service, and going back. All of it runs detached, under the lock.

# keep_output CALLER: what is about to start writes to our output, so that file must outlast this attempt.
keep_output() {
    [ ! -e "$state/output.log" ] || mv -f "$state/output.log" "$state/output.previous.log"
    mv -f "$attempt/output.$1" "$state/output.log" 2>/dev/null || true
}

point_current_at() {
    [ "$live" != "$1" ] || return 0
    problem=$(mv -fT "$attempt/link-$1" "$root/current" 2>&1) && live=$1
}

stop_release() {
    hook "$1" stop || { say "$problem Going on." && return 1; }
}

# bring_up RELEASE: on failure, $code and $problem say why.
bring_up() {
    code=deploy_failed && point_current_at "$1" &&
        code=start_failed && hook "$1" start &&
        code=health_failed && wait_until_healthy "$1" &&
        code=hook_failed && hook "$1" after
}

switch() {
    [ ! -e "$attempt/abort" ] || verdict canceled Canceled.
    [ ! -e "$attempt/previous" ] || verdict deploy_failed "$release was switched to before."
    previous=$live
    if [ "$previous" = "$release" ]; then
        # The link alone proves nothing: a rollback is also how people mend a service that is down.
        [ -n "$in_doubt" ] || ! wait_until_healthy "$release" 3 || verdict ok "It runs $release already."
        restart "$1"
    fi
    # All that going back needs is made now, since it must work on a disk that has filled up meanwhile.
    must ln -sfn "releases/$release" "$attempt/link-$release"
    [ -z "$previous" ] || must ln -sfn "releases/$previous" "$attempt/link-$previous"
    create "$attempt/health.log"
    must put "$attempt/previous" "$previous"
    ! has_hook "$release" start health after || read_profile
    keep_output "$1"
    [ -z "$previous" ] || stop_release "$previous" || true
    say "Switching to $release"
    if bring_up "$release"; then
        [ -e "$state/releases/$release/good" ] || touch "$state/releases/$release/good" "$attempt/made-good"
        verdict ok "It runs $release."
    fi
    [ ! -e "$attempt/abort" ] || { code=canceled && problem=Canceled.; }
    failure_code=$code
    failure=$problem
    say "$failure"
    go_back
    [ "${outcome%% *}" = ok ] || failure_code=revert_failed
    verdict "$failure_code" "$failure"
}

# Sets $outcome, and records it in the journal, where `revert` finds it.
go_back() {
    going_back=yes
    read -r previous <"$attempt/previous"
    [ ! -e "$attempt/made-good" ] || rm -f "$state/releases/$release/good"
    stopped=yes
    [ "$live" != "$release" ] || stop_release "$release" || stopped=''
    has_hook "$release" stop || ! has_hook "$release" start || stopped=''
    if [ -z "$previous" ]; then
        rm -f "$root/current"
        outcome="ok It runs nothing, as before this deploy."
        [ -n "$stopped" ] || outcome="ok It has no live release, but no stop hook succeeded, so it may still be running."
    elif say "Going back to $previous" && bring_up "$previous"; then
        outcome="ok It runs $previous again."
    elif [ "$code" = hook_failed ]; then
        outcome="ok It runs $previous again and is healthy, but its after hook failed too."
    else
        outcome="revert_failed GOING BACK TO $previous FAILED, AND THE SERVICE MAY BE DOWN. $problem"
    fi
    say "${outcome#* }"
    put "$attempt/went-back" "$outcome" 2>/dev/null || touch "$attempt/went-back"
}

revert() {
    [ -e "$attempt/previous" ] || verdict ok "It was not touched."
    if [ ! -e "$attempt/went-back" ]; then
        keep_output "$1"
        go_back
    elif ! read -r outcome <"$attempt/went-back"; then
        outcome="unknown It went back by itself, but the disk was too full to record how that ended."
    fi
    verdict "${outcome%% *}" "${outcome#* }"
}

# Once begun it is carried through, cancel or not: stopping halfway would leave the service down.
restart() {
    going_back=yes
    [ "$release" = "$live" ] || verdict nothing_live "It has no live release to restart."
    create "$attempt/health.log"
    keep_output "$1"
    stop_release "$release" || true
    ! bring_up "$release" || verdict ok "It runs $release, restarted."
    [ "$code" != hook_failed ] || verdict hook_failed "It runs $release and is healthy. $problem"
    verdict restart_failed "THE SERVICE MAY BE DOWN. $problem"
}
