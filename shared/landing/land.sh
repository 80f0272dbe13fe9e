#!/bin/sh
# Lands one release on this host, the same over SSH and under a node.
#
#   land.sh OPERATION TURN [ARGUMENT...]
#
# Standard output is the log. Standard error gets one line, the verdict: a code ("ok" on success),
# the live release ("-" for none, "?" if it was not looked at) and a message.
#
#   ROOT/releases/RELEASE/        the files
#   ROOT/shared/                  kept across releases
#   ROOT/current                  a link to the live release
#   ROOT/.cicd/releases/RELEASE/  its kit: settings, variables, hooks, and the mark "good"
#   ROOT/.cicd/attempts/TURN/     this script, its settings, and the journal: previous, went-back, abort
#   ROOT/.cicd/owner, turn        the environment that ROOT belongs to, and the highest turn seen
#   ROOT/.cicd/output.log         the output of the last start, and so of what it launched

# shellcheck disable=SC2154  # root, release, owner and the rest come from the settings file
set -u
exec 9>&2 2>&1

operation=$1
turn=$2
shift 2
attempt=${0%/*}
# shellcheck source=/dev/null
. "$attempt/settings"
case $root in /*) ;; *) root=$PWD/$root ;; esac
case $attempt in /*) ;; *) attempt=$PWD/$attempt ;; esac
state=$root/.cicd
holds_lock=''
# shellcheck source=shared/landing/hooks.sh
. "$attempt/hooks.sh"
# shellcheck source=shared/landing/stage.sh
. "$attempt/stage.sh"
# shellcheck source=shared/landing/switch.sh
. "$attempt/switch.sh"

verdict() {
    read_live
    leave "$1" "${live:--}" "$2"
}

leave() {
    [ -z "$holds_lock" ] || rm -f "$state/lock"
    printf '%s %s %.1500s\n' "$@" >&9 # short enough for a pipe that is read only at the end
    [ "$1" = ok ]
    exit
}

# The log may be on a full disk. That must not change what happens.
say() {
    printf '%s\n' "$1" 2>/dev/null || true
}

must() {
    problem=$("$@" 2>&1) || fail "${problem:-$1 failed}"
}

fail() {
    problem=$(printf '%s' "$1" | head -n 3 | tr '\n' ' ')
    case $1 in *'No space left'* | *'Wrote only'* | *'quota exceeded'*)
        verdict disk_full "The disk that holds $root is full. Free some space, or lower keep. $problem"
        ;;
    esac
    verdict deploy_failed "$problem"
}

# Through cat, because the shell's own printf does not say why a write failed.
put() {
    printf '%s\n' "$2" | cat >"$1.new" && mv -f "$1.new" "$1"
}

# Starts a process only to learn why it failed.
create() {
    for file; do
        true 2>/dev/null >>"$file" || must touch "$file"
    done
}

remove() {
    rm -rf "$@" 2>/dev/null || { find "$@" -type d ! -perm -700 -exec chmod u+rwx {} \; && rm -rf "$@"; }
}

# Sets $live. Under the lock only this script moves the link, so it is read once.
read_live() {
    live=$(readlink "$root/current")
    live=${live##*/}
}

# A link that names its holder, so that a dead holder's lock can be taken over.
lock() {
    boot=''
    [ ! -r /proc/sys/kernel/random/boot_id ] || read -r boot </proc/sys/kernel/random/boot_id
    waits=0
    until problem=$(ln -s "$$ $boot" "$state/lock" 2>&1); do
        if ! holder=$(readlink "$state/lock"); then
            [ "$((waits += 1))" -lt 5 ] || fail "$problem"
        elif [ "${holder#* }" != "$boot" ] || ! is_running "${holder%% *}"; then
            rm -f "$state/lock"
        else
            [ "$waits" -gt 0 ] || say "Waiting for another change of $root to end"
            [ "$((waits += 1))" -lt 18000 ] || verdict target_busy "Process ${holder%% *} has held $state/lock for 30 minutes."
            sleep 0.1
        fi
    done
    holds_lock=yes
}

is_running() {
    kill -0 "$1" 2>/dev/null && ! grep -qs '^State:.Z' "/proc/$1/status"
}

# The turn is the text of a link, which can be replaced on a full disk.
check_turn() {
    highest=$(readlink "$state/turn") || highest=0
    [ "$turn" -ge "$highest" ] || verdict superseded "A later deploy has reached $root, so this one changes nothing."
}

take_turn() {
    [ -n "$holds_lock" ] || lock
    check_turn
    [ "$turn" = "$highest" ] || { must ln -sfn "$turn" "$state/turn.new" && must mv -fT "$state/turn.new" "$state/turn"; }
    read_live
}

# detached OPERATION: runs apart from the caller, so it ends properly even if the caller is killed.
# Its output goes to a file, so that what it starts inherits no pipe.
detached() {
    log=$attempt/output.$$
    create "$log" "$log.verdict"
    exec 8<"$log"
    sh "$attempt/land.sh" "$1" "$turn" "$$" </dev/null >>"$log" 2>"$log.verdict" 8<&- 9>&- &
    worker=$!
    pass_on_output "$worker" 9>&- &
    wait "$worker"
    { kill "$!" && wait "$!"; } 2>/dev/null
    cat <&8
    read -r code live message <"$log.verdict" || verdict unknown "The landing script was killed, or the disk is full."
    leave "$code" "$live" "$message"
}

# pass_on_output PID: a signal ends its pause at once, but lets a cat finish.
pass_on_output() {
    trap exit TERM
    while kill -0 "$1" 2>/dev/null; do
        sleep 0.05 >/dev/null 2>&1 &
        wait "$!"
        cat <&8
    done
}

abort() {
    touch "$attempt/abort"
    [ ! -s "$attempt/hook.pid" ] || kill -s TERM -- "-$(cat "$attempt/hook.pid")" 2>/dev/null || true
}

case $operation in
open) open_attempt ;;
unpack) check_turn && unpack "$@" ;;
prepare) check_turn && link_files && { ! has_hook "$release" load-image prepare || detached run-prepare; } ;;
run-prepare) take_turn && abortable_hook load-image && abortable_hook prepare ;;
migrate) detached run-migrate ;;
run-migrate) take_turn && abortable_hook migrate ;;
activate) detached switch ;;
switch) take_turn && switch "$1" ;;
restart) detached run-restart ;;
run-restart) take_turn && restart "$1" ;;
abort) abort ;;
revert) abort && detached switch-back ;;
switch-back) take_turn && revert "$1" ;;
finish) take_turn && finish ;;
*) false ;;
esac || verdict deploy_failed "The landing operation $operation failed."
leave ok '?' ''
