#!/bin/sh
# Lands one release on this host.
#
#   land.sh OPERATION TURN [ARGUMENT...]
#
# It lies in a "kit" with the release's settings, variables and hooks. Standard output is the log.
# Standard error gets one line, the verdict: a code ("ok" on success), a space and a message.
#
#   ROOT/releases/RELEASE/        the files
#   ROOT/shared/                  kept across releases
#   ROOT/current                  a link to the live release
#   ROOT/.cicd/releases/RELEASE/  the kit, and the journal: previous, good, went-back
#   ROOT/.cicd/owner, turn        the environment that ROOT belongs to, and the highest turn seen
#   ROOT/.cicd/output.log         the output of the last switch, and so of what it started

# shellcheck disable=SC2154  # root, release, owner and the rest come from the settings file
set -u
exec 9>&2 2>&1

operation=$1
turn=$2
shift 2
kit=${0%/*}
# shellcheck source=/dev/null
. "$kit/settings"
state=$root/.cicd
folder=$root/releases/$release
holds_lock=''

verdict() {
    [ -z "$holds_lock" ] || rm -f "$state/lock"
    printf '%s %.1500s\n' "$1" "$2" >&9 # short enough for a pipe that is read only at the end
    [ "$1" = ok ]
    exit
}

# The log may be on a full disk. That must not change what happens.
say() {
    printf '%s\n' "$1" 2>/dev/null || true
}

must() {
    problem=$("$@" 2>&1) || verdict deploy_failed "$(printf '%s' "${problem:-$1 failed}" | tail -n 3 | tr '\n' ' ')"
}

put() {
    printf '%s\n' "$2" >"$1.new" && mv -f "$1.new" "$1"
}

remove() {
    rm -rf "$@" 2>/dev/null || { find "$@" -type d ! -perm -700 -exec chmod u+rwx {} \; && rm -rf "$@"; }
}

live_release() {
    link=$(readlink "$root/current") || return 0
    printf '%s\n' "${link##*/}"
}

# Turns and the lock

boot_id() {
    cat /proc/sys/kernel/random/boot_id 2>/dev/null
}

# A link that names its holder, so that a dead holder's lock can be taken over.
lock() {
    boot=$(boot_id)
    waits=0
    until problem=$(ln -s "$$ $boot" "$state/lock" 2>&1); do
        if ! holder=$(readlink "$state/lock"); then
            [ "$((waits += 1))" -lt 5 ] || verdict deploy_failed "$problem"
        elif [ "${holder#* }" != "$boot" ] || ! is_running "${holder%% *}"; then
            rm -f "$state/lock"
        else
            [ "$waits" -gt 0 ] || say "Waiting for another change of $root to end"
            [ "$((waits += 1))" -lt 9000 ] || verdict target_busy "Process ${holder%% *} has held $state/lock for 30 minutes."
            sleep 0.2
        fi
    done
    holds_lock=yes
}

is_running() {
    kill -0 "$1" 2>/dev/null && ! grep -qs '^State:.Z' "/proc/$1/status"
}

check_turn() {
    highest=0
    [ ! -f "$state/turn" ] || read -r highest <"$state/turn"
    [ "$turn" -ge "$highest" ] || verdict superseded "A later deploy has reached $root, so this one changes nothing."
}

# Hooks

# run_script RELEASE SECONDS NAME: with that release's own variables, in its folder, holding none of our files open.
run_script() (
    cd "$root/releases/$1" || exit
    # shellcheck disable=SC2016  # expanded by the inner shell
    exec sh -c '. "$1"; shift; exec "$@"' sh "$state/releases/$1/variables" \
        "$(command -v timeout)" -k 5 "$2" "$(command -v sh)" -e "$state/releases/$1/hooks/$3" </dev/null 9>&-
)

# setting_of RELEASE NAME
setting_of() (
    # shellcheck source=/dev/null
    . "$state/releases/$1/settings"
    eval "printf '%s' \"\$$2\""
)

# hook RELEASE NAME: on failure, $problem says why.
hook() {
    [ -f "$state/releases/$1/hooks/$2" ] || return 0
    say "Running $2 in $1"
    limit=$(setting_of "$1" hook_timeout)
    began=$(date +%s)
    run_script "$1" "$limit" "$2" && return
    problem="The $2 hook exited with code $?."
    if [ "$(($(date +%s) - began))" -ge "$limit" ]; then
        problem="The $2 hook did not end within $limit s (hookTimeoutSeconds)."
        [ "$2" != start ] || problem="$problem It must leave the service in the background and return."
    fi
    return 1
}

http_client() {
    for client in curl wget; do
        ! command -v "$client" >/dev/null || { echo "$client" && return; }
    done
    case $1 in http://*) command -v bash >/dev/null && echo bash ;; *) return 1 ;; esac
}

# http_status URL SECONDS: prints the status code, or why there is none.
http_status() {
    case $(http_client "$1") in
    curl) curl -q -sS -g --noproxy '*' -m "$2" -o /dev/null -w '%{http_code}' "$1" 2>&1 | head -n 1 ;;
    wget)
        no_proxy='' http_proxy='' https_proxy='' timeout "$2" wget -S -t 1 -O /dev/null "$1" 2>&1 |
            sed -n 's|^ *HTTP/[0-9.]* \([0-9]*\).*|\1|p' | head -n 1
        ;;
    bash)
        # shellcheck disable=SC2016  # expanded by bash
        timeout "$2" bash -c 'rest=${1#http://}; host=${rest%%/*}; path=${rest#"$host"}
            port=80; [[ $host != *:* ]] || port=${host##*:}
            exec 3<>"/dev/tcp/${host%:*}/$port" || exit
            printf "GET %s HTTP/1.0\r\nHost: %s\r\n\r\n" "${path:-/}" "$host" >&3
            read -r _ status _ <&3; echo "$status"' bash "$1" 2>&1 | head -n 1
        ;;
    esac
}

# wait_until_healthy RELEASE: on failure, $problem says why.
wait_until_healthy() {
    limit=$(setting_of "$1" health_timeout)
    [ -n "$limit" ] || return 0
    url=$(setting_of "$1" health_url)
    say "Waiting up to $limit s for ${url:-the health command}"
    deadline=$(($(date +%s) + limit))
    tries=0
    while left=$((deadline - $(date +%s) + 1)) && [ "$left" -gt 0 ]; do
        if [ "$1" = "$release" ] && [ -e "$kit/abort" ]; then
            return 1
        elif [ -n "$url" ]; then
            answer=$(http_status "$url" "$((left < 10 ? left : 10))")
            case $answer in 2??) say Healthy && return ;; [0-9][0-9][0-9]) answer="HTTP $answer" ;; esac
        else
            run_script "$1" "$left" health >"$kit/health.log" 2>&1 && say Healthy && return
            answer="exit code $? $(tail -n 1 "$kit/health.log" | tail -c 300)"
        fi
        if [ "$((tries += 1))" -lt 40 ]; then sleep 0.05; else sleep 0.5; fi
    done
    answer=${answer:-no answer}
    problem="It was not healthy within $limit s; the last check gave: ${answer% }."
    return 1
}

# Staging

open_release() {
    command -v timeout >/dev/null || verdict tool_missing "This host has no timeout command. Install GNU coreutils."
    [ -z "$health_url" ] || http_client "$health_url" >/dev/null ||
        verdict tool_missing "health.url needs curl or wget on this host. Install one, or use health.run."
    if [ -L "$root/current" ]; then
        link=$(readlink "$root/current")
        if [ "$link" != "releases/${link##*/}" ] || [ ! -d "$state/$link" ]; then
            verdict path_refused "$root/current points to $link, which was not deployed from here and so could not be \
gone back to. Stop that service and remove the link, or choose another path."
        fi
    elif [ -e "$root/current" ]; then
        verdict path_refused "$root/current is not a link. Move it away, or choose another path."
    fi
    must mkdir -p "$root/releases" "$root/shared"
    [ -d "$state" ] || must mkdir -p -m 700 "$state"
    lock
    [ -f "$state/owner" ] || must put "$state/owner" "$owner $owner_label"
    read -r holder holder_label <"$state/owner"
    [ "$holder" = "$owner" ] || verdict path_refused "$root belongs to the environment $holder_label. Choose another \
path or, if that environment is gone, delete $state/owner."
    check_turn
    must put "$state/turn" "$turn"
    live=$(live_release)
    [ "$live" != "$release" ] || verdict path_refused "$release is live already."
    for other in "$state"/releases/*; do
        [ ! -d "$other" ] || [ -e "$other/good" ] || [ "${other##*/}" = "$live" ] || discard "${other##*/}"
    done
    must mkdir -p "$state/releases" "$folder"
    must cp -R "$kit" "$state/releases/$release"
}

discard() {
    remove "$root/releases/$1" && remove "$state/releases/$1"
}

# unpack NAME TO: a tar stream on standard input. Each archive is unpacked apart from the others,
# so that a link in one cannot lead the files of another out of the release.
unpack() {
    stage=$kit/stage/$1
    must mkdir -p "$stage/$2"
    must tar -x -p -o -f - -C "$stage/$2"
    must merge "$stage" "$folder"
    remove "$kit/stage"
}

# merge FROM INTO: folders are joined; anything else is replaced, and a link is never followed.
# shellcheck disable=SC2317  # called through `must`
merge() (
    for old in "$2"/* "$2"/.[!.]* "$2"/..?*; do
        new=$1/${old##*/}
        [ -e "$new" ] || [ -L "$new" ] || continue
        if [ -d "$old" ] && [ ! -L "$old" ] && [ -d "$new" ] && [ ! -L "$new" ]; then
            merge "$new" "$old" && rmdir "$new" || exit
        else
            remove "$old" || exit
        fi
    done
    # shellcheck disable=SC2016  # expanded by the inner shell
    find "$1" -mindepth 1 -maxdepth 1 -exec sh -c 'mv "$@" "$0"' "$2" {} +
)

# clear_place PATH: makes the folders that lead to PATH in the release, refusing to pass through a link.
clear_place() {
    parent=$1
    while [ "${parent%/*}" != "$parent" ]; do
        parent=${parent%/*}
        [ ! -L "$folder/$parent" ] || verdict deploy_failed "$1 cannot be written: $parent is a link in the release."
    done
    case $1 in */*) must mkdir -p "$folder/${1%/*}" ;; esac
}

link_shared() {
    path=${1%/}
    kept=$root/shared/$path
    clear_place "$path"
    must mkdir -p "${kept%/*}"
    if [ -e "$kept" ] || [ -L "$kept" ] || [ -L "$folder/$path" ]; then
        must remove "$folder/$path"
    elif [ -e "$folder/$path" ]; then
        must mv "$folder/$path" "$kept" # the first release that has it seeds it
    fi
    [ "$path" = "$1" ] || must mkdir -p "$kept"
    must ln -s "$kept" "$folder/$path"
}

prepare() {
    while IFS= read -r entry; do
        link_shared "$entry"
    done <"$kit/shared"
    if [ -n "$env_file" ]; then
        clear_place "$env_file"
        must remove "$folder/$env_file"
        must cp -p "$kit/env-file" "$folder/$env_file"
    fi
    hook "$release" prepare || verdict hook_failed "$problem"
}

# Switching

point_current_at() {
    [ "$(live_release)" != "$1" ] || return 0
    problem=$(mv -fT "$kit/link-$1" "$root/current" 2>&1)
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
    [ ! -e "$kit/previous" ] || verdict deploy_failed "$release was switched to before."
    previous=$(live_release)
    # Both links are made now, since going back must work on a disk that has filled up meanwhile.
    must ln -sfn "releases/$release" "$kit/link-$release"
    must touch "$kit/health.log"
    [ -z "$previous" ] || must ln -sfn "releases/$previous" "$kit/link-$previous"
    must put "$kit/previous" "$previous"
    [ -z "$previous" ] || stop_release "$previous" || true
    say "Switching to $release"
    if bring_up "$release"; then
        touch "$kit/good"
        verdict ok "It runs $release."
    fi
    [ ! -e "$kit/abort" ] || { code=canceled && problem=Canceled.; }
    failure_code=$code
    failure=$problem
    say "$failure"
    go_back
    verdict "$failure_code" "$failure"
}

# Records its own verdict in the journal, where `revert` finds it.
go_back() {
    read -r previous <"$kit/previous"
    rm -f "$kit/good"
    stopped=yes
    [ "$(live_release)" != "$release" ] || stop_release "$release" || stopped=''
    [ -f "$kit/hooks/stop" ] || [ ! -f "$kit/hooks/start" ] || stopped=''
    if [ -z "$previous" ]; then
        rm -f "$root/current"
        outcome="ok It runs nothing, as before this deploy."
        [ -n "$stopped" ] || outcome="ok It has no live release, but no stop hook succeeded, so it may still be running."
    elif say "Going back to $previous" && bring_up "$previous"; then
        outcome="ok It runs $previous again."
    else
        outcome="revert_failed GOING BACK TO $previous FAILED, AND THE SERVICE MAY BE DOWN. $problem"
    fi
    say "${outcome#* }"
    put "$kit/went-back" "$outcome"
}

revert() {
    [ -e "$kit/previous" ] || verdict ok "It was not touched."
    if [ -s "$kit/went-back" ]; then read -r outcome <"$kit/went-back"; else go_back; fi
    verdict "${outcome%% *}" "${outcome#* }"
}

# detached OPERATION: runs apart from the caller, so it ends properly even if the caller is killed.
# Its output goes to a file, so that what it starts inherits no pipe.
detached() {
    log=$state/output.$$
    rm -f "$kit/verdict"
    must touch "$log"
    exec 8<"$log"
    sh "$0" "$1" "$turn" "$$" </dev/null >>"$log" 2>"$kit/verdict" 8<&- 9>&- &
    while [ ! -s "$kit/verdict" ] && kill -0 "$!" 2>/dev/null; do
        cat <&8
        sleep 0.02
    done
    cat <&8
    read -r code message <"$kit/verdict" || verdict deploy_failed "The landing script was killed, or the disk is full."
    verdict "$code" "$message"
}

# begin_detached CALLER: output.log is replaced only by an operation that will start something.
begin_detached() {
    lock
    check_turn
    if [ "$operation" = switch ] || { [ -e "$kit/previous" ] && [ ! -e "$kit/went-back" ]; }; then
        [ ! -e "$state/output.log" ] || mv -f "$state/output.log" "$state/output.previous.log"
        mv -f "$state/output.$1" "$state/output.log" || true
    else
        rm -f "$state/output.$1"
    fi
}

# Keeps the newest good releases, and always the live one and the one before it.
prune() {
    read -r previous <"$kit/previous"
    excess=$((-keep))
    for other in "$state"/releases/*/good; do
        excess=$((excess + 1))
    done
    for other in "$state"/releases/*/good; do
        other=${other%/good}
        other=${other##*/}
        if [ "$excess" -gt 0 ] && [ "$other" != "$release" ] && [ "$other" != "$previous" ]; then
            say "Removing the old release $other"
            must discard "$other"
            excess=$((excess - 1))
        fi
    done
}

# A release that was started and failed stays until the next deploy, to be looked at.
finish() {
    if [ -e "$kit/good" ]; then
        prune
    elif [ ! -e "$kit/previous" ]; then
        must discard "$release"
    fi
}

case $operation in
open) open_release ;;
unpack) check_turn && unpack "$@" ;;
prepare) check_turn && prepare ;;
migrate) check_turn && { hook "$release" migrate || verdict hook_failed "$problem"; } ;;
activate) detached switch ;;
switch) begin_detached "$1" && switch ;;
abort) must touch "$kit/abort" ;;
revert) detached switch-back ;;
switch-back) begin_detached "$1" && revert ;;
finish) lock && check_turn && finish ;;
*) false ;;
esac || verdict deploy_failed "The landing operation $operation failed."
verdict ok ''
