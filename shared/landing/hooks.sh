# shellcheck shell=sh disable=SC2154,SC2034
# Part of land.sh: running a release's hooks, and checking its health.

# has_hook RELEASE NAME...: any of them.
has_hook() {
    kit=$state/releases/$1
    shift
    for name; do
        [ ! -f "$kit/hooks/$name" ] || return 0
    done
    return 1
}

# What the account's login profile exports, read once for each attempt. Folders that only our own PATH has come first.
read_profile() {
    [ ! -e "$attempt/profile" ] || return 0
    for login_shell in "${SHELL:-sh}" sh; do
        timeout 30 "$login_shell" -l -c 'exec sh -c "export -p >&3"' 3>"$attempt/profile" </dev/null >/dev/null 2>&1 9>&-
        [ ! -s "$attempt/profile" ] || return 0
    done
}

# shellcheck disable=SC2016  # expanded by the inner shell
ENTER_HOOK='
    _rest=$PATH: _own=""
    command . "$1" 2>/dev/null
    while [ -n "$_rest" ]; do
        case :$PATH: in *":${_rest%%:*}:"*) ;; *) _own=$_own${_rest%%:*}: ;; esac
        _rest=${_rest#*:}
    done
    export PATH="$_own$PATH" CICD_RELEASE_DIR="$3"
    . "$2" && cd "$3" && shift 3 && exec "$@"'

# exec_script RELEASE SECONDS NAME: with that release's own variables, in its folder, holding none of our files open.
exec_script() {
    read_profile
    exec sh -c "$ENTER_HOOK" sh "$attempt/profile" "$state/releases/$1/variables" "$root/releases/$1" \
        "$(command -v timeout)" -k 5 "$2" "$(command -v sh)" -e "$state/releases/$1/hooks/$3" </dev/null 9>&-
}

# read_settings RELEASE: sets $hook_timeout, $health_timeout, $health_url, $env_file and $image.
read_settings() {
    # shellcheck source=/dev/null
    . "$state/releases/$1/settings"
}

# hook RELEASE NAME [PID-FILE]: on failure, $problem says why.
hook() {
    has_hook "$1" "$2" || return 0
    say "Running $2 in $1"
    read_settings "$1"
    began=$(date +%s)
    exec_script "$1" "$hook_timeout" "$2" &
    hook_pid=$!
    # timeout leads a process group of its own, so this id stands for all that the hook starts.
    [ -z "${3:-}" ] || printf '%s' "$hook_pid" >"$3"
    wait "$hook_pid" 2>/dev/null && return
    problem="The $2 hook exited with code $?."
    if [ "$(($(date +%s) - began))" -ge "$hook_timeout" ]; then
        problem="The $2 hook did not end within $hook_timeout s (hookTimeoutSeconds)."
        [ "$2" != start ] || problem="$problem It must leave the service in the background and return."
    fi
    return 1
}

# A hook that runs before any service is touched, and that a cancel may therefore end.
abortable_hook() {
    problem=''
    [ -e "$attempt/abort" ] || hook "$release" "$1" "$attempt/hook.pid"
    succeeded=$?
    if [ -e "$attempt/abort" ]; then
        [ -z "${hook_pid:-}" ] || kill -s KILL -- "-$hook_pid" 2>/dev/null
        rm -f "$attempt/hook.pid"
        verdict canceled Canceled.
    fi
    rm -f "$attempt/hook.pid"
    [ "$succeeded" = 0 ] || verdict hook_failed "$problem"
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

# wait_until_healthy RELEASE [SECONDS]: on failure, $problem says why. A cancel ends the wait, except on the way back.
wait_until_healthy() {
    read_settings "$1"
    [ -n "$health_timeout" ] || return 0
    health_timeout=${2:-$health_timeout}
    say "Waiting up to $health_timeout s for ${health_url:-the health command}"
    deadline=$(($(date +%s) + health_timeout))
    tries=0
    answer=''
    while left=$((deadline - $(date +%s) + 1)) && [ "$left" -gt 0 ]; do
        if [ -z "${going_back:-}" ] && [ -e "$attempt/abort" ]; then
            return 1
        elif [ -n "$health_url" ]; then
            answer=$(http_status "$health_url" "$((left < 10 ? left : 10))")
            case $answer in 2??) say Healthy && return ;; [0-9][0-9][0-9]) answer="HTTP $answer" ;; esac
        else
            (exec_script "$1" "$left" health) >"$attempt/health.log" 2>&1 && say Healthy && return
            answer="exit code $? $(tail -n 1 "$attempt/health.log" | tail -c 300)"
        fi
        if [ "$((tries += 1))" -lt 40 ]; then sleep 0.05; else sleep 0.5; fi
    done
    answer=${answer:-no answer}
    problem="It was not healthy within $health_timeout s; the last check gave: ${answer% }."
    return 1
}
