# shellcheck shell=sh disable=SC2154,SC2034
# Part of land.sh: making a release ready beside the live one, and removing old ones.

# Claims the path, takes the turn and clears what a killed deploy left. The verdict is "kept" if
# the release named in $reuse is still here, so that there is nothing to unpack.
open_attempt() {
    check_path
    { [ -d "$root/releases" ] && [ -d "$root/shared" ]; } || must mkdir -p "$root/releases" "$root/shared"
    [ -d "$state" ] || must mkdir -p -m 700 "$state"
    lock
    [ -f "$state/owner" ] || must put "$state/owner" "$owner $owner_label"
    read -r holder holder_label <"$state/owner"
    [ "$holder" = "$owner" ] || verdict path_refused "$root belongs to the environment $holder_label. Choose another \
path or, if that environment is gone, delete $state/owner."
    take_turn
    [ ! -d "$state/attempts/$turn" ] ||
        verdict path_refused "Another target of this environment has $root too. Give each a folder of its own."
    for other in "$state"/releases/*; do
        [ ! -d "$other" ] || [ -e "$other/good" ] || [ "${other##*/}" = "$live" ] || discard "${other##*/}"
    done
    { [ -d "$state/releases" ] && [ -d "$state/attempts" ]; } || must mkdir -p "$state/releases" "$state/attempts"
    remove "$state"/attempts/*
    must cp -R "$attempt" "$state/attempts/$turn" # not moved: what is unpacked there must inherit the ACLs and label of ROOT
    attempt=$state/attempts/$turn
    [ "$reuse" != current ] || reuse=${live:-none}
    if [ "$reuse" = "${live:-none}" ] || { [ -e "$state/releases/$reuse/good" ] && [ -d "$root/releases/$reuse" ]; }; then
        remove "$attempt/kit"
        must put "$attempt/settings" "$(cat "$attempt/settings")
release=$reuse"
        verdict ok kept
    fi
    must mv "$attempt/kit" "$state/releases/$release"
    must mkdir "$root/releases/$release"
    read_settings "$release"
    [ -z "$health_url" ] || http_client "$health_url" >/dev/null ||
        verdict tool_missing "health.url needs curl or wget on this host. Install one, or use health.run."
}

check_path() {
    command -v timeout >/dev/null || verdict tool_missing "This host has no timeout command. Install GNU coreutils."
    # The old service would never be stopped, and could answer the new one's health check.
    if [ -n "$former_root" ] && [ -L "$former_root/current" ] && [ "$(readlink -f "$former_root")" != "$(readlink -f "$root")" ]; then
        verdict path_refused "The path has changed, but a release is still live in $former_root. Stop that service \
and remove $former_root/current, or change the path back."
    fi
    if [ -L "$root/current" ]; then
        link=$(readlink "$root/current")
        if [ "$link" != "releases/${link##*/}" ] || [ ! -d "$state/$link" ]; then
            verdict path_refused "$root/current points to $link, which was not deployed from here and so could not be \
gone back to. Stop that service and remove the link, or choose another path."
        fi
    elif [ -e "$root/current" ]; then
        verdict path_refused "$root/current is not a link. Move it away, or choose another path."
    fi
}

# Its image goes too, unless another release has the same.
discard() {
    if has_hook "$1" drop-image && [ -d "$root/releases/$1" ]; then
        read_settings "$1"
        [ "$(grep -lxF "$image" "$state"/releases/*/image | wc -l)" -gt 1 ] || hook "$1" drop-image >/dev/null
    fi
    remove "$root/releases/$1" && remove "$state/releases/$1"
}

# unpack NAME TO [SHA256]: from standard input, a .tar.gz with that hash, or a tar that the caller verifies.
# Each archive is unpacked apart from the others, so that a link in one cannot lead the files of another
# out of the release.
unpack() {
    stage=$attempt/stage/$1
    must mkdir -p "$stage/$2"
    if [ -n "${3:-}" ]; then
        must mkfifo "$stage.copy"
        sha256 <"$stage.copy" >"$stage.sum" &
        complaints=$(tee "$stage.copy" 2>/dev/null | extract "$(inflating)" -C "$stage/$2")
        unpacked=$?
        wait
    else
        complaints=$(extract -C "$stage/$2")
        unpacked=$?
    fi
    case $complaints in
    *'emoving leading'* | *"contains '..'"*) verdict archive_refused "The archive $1 names a path outside its release." ;;
    esac
    [ "$unpacked" = 0 ] || fail "The archive $1 could not be unpacked. $complaints"
    [ -z "${3:-}" ] || grep -q "^$3" "$stage.sum" || verdict checksum_mismatch "The archive $1 does not match its SHA-256."
    # Not renamed into place: the release's folder must keep the group and ACLs that it has inherited.
    must merge "$stage" "$root/releases/$release"
    remove "$attempt/stage"
}

# Reads its input to the end, where the hash is checked. GNU tar is faster with larger records; others ignore the variable.
extract() {
    LC_ALL=C TAR_OPTIONS='-b 128 -B' tar -x -p -o -f - "$@" 2>&1 && cat >/dev/null
}

# An option for tar. zstd reads gzip too, twice as fast.
inflating() {
    case $(zstd -vV 2>/dev/null && tar --version 2>/dev/null) in *gzip*'GNU tar'*) echo -Izstd ;; *) echo -z ;; esac
}

# OpenSSL uses the processor's own instructions, and is up to six times as fast.
sha256() {
    if command -v openssl >/dev/null; then openssl dgst -sha256 -r; else sha256sum; fi
}

# merge FROM INTO: folders are joined; anything else is replaced, and a link is never followed.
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
    find "$1" -mindepth 1 -maxdepth 1 -exec sh -c 'mv "$@" "$0/"' "$2" {} +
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

link_files() {
    folder=$root/releases/$release
    while IFS= read -r entry; do
        link_shared "$entry"
    done <"$state/releases/$release/shared"
    read_settings "$release"
    if [ -n "$env_file" ]; then
        clear_place "$env_file"
        must remove "$folder/$env_file"
        must cp -p "$state/releases/$release/env-file" "$folder/$env_file"
    fi
}

# Keeps the newest good releases, and always the live one and the one before it.
prune() {
    read -r previous <"$attempt/previous"
    set -- "$state"/releases/*/good
    excess=$(($# - keep))
    for other; do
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
    [ ! -e "$attempt/stage" ] || remove "$attempt/stage"
    if [ -e "$attempt/previous" ]; then
        [ "$live" != "$release" ] || [ ! -e "$state/releases/$release/good" ] || prune
    elif [ ! -e "$state/releases/$release/good" ] && [ "$live" != "$release" ]; then
        must discard "$release"
    fi
}
