#!/bin/sh
# Installs or upgrades claude-metered from a release.
#
#     sh install.sh [RELEASE]
#
# RELEASE is the https address or the folder that holds a release's archives and its SHA256SUMS.
# The program goes to $CLAUDE_METERED_BIN_DIR, or else to ~/.local/bin. Nothing else is changed.
set -eu

# The release workflow puts its own address into the copy that it publishes.
published_at=''

fail() {
    printf 'install.sh: %s\n' "$1" >&2
    exit 1
}

target() {
    case $(uname -m) in
        x86_64 | amd64) processor=x86_64 ;;
        aarch64 | arm64) processor=aarch64 ;;
        *) fail "there is no release for the processor $(uname -m); build from source" ;;
    esac
    case $(uname -s) in
        Linux) echo "$processor-unknown-linux-musl" ;;
        Darwin) echo "$processor-apple-darwin" ;;
        *) fail "there is no release for $(uname -s)" ;;
    esac
}

# Copies one file of the release into the scratch folder.
get() {
    case $release in
        https://*)
            if command -v curl >/dev/null; then
                curl -fsSL --proto '=https' -o "$scratch/$1" "$release/$1"
            else
                wget -q -O "$scratch/$1" "$release/$1"
            fi
            ;;
        *://*) fail "$release is neither an https address nor a folder" ;;
        # Not cp: on macOS it would copy a download's quarantine flag, and tar would hand that on to
        # the program, which Gatekeeper then blocks.
        *) cat -- "$release/$1" >"$scratch/$1" ;;
    esac || fail "could not get $release/$1"
}

checksum() {
    if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$1" | cut -c 1-64
}

# The lines are for the user's shell to expand.
# shellcheck disable=SC2016,SC2088
advise() {
    path_line="export PATH=\"$folder:\$PATH\""
    case $target:${SHELL:-} in
        */fish)
            file='~/.config/fish/config.fish'
            path_line="fish_add_path \"$folder\""
            line='claude-metered meter init fish | source'
            ;;
        # On macOS a terminal starts bash as a login shell, and the default shell is zsh.
        *darwin:*/bash) file='~/.bash_profile' line='eval "$(claude-metered meter init bash)"' ;;
        */zsh | *darwin:*) file='~/.zshrc' line='eval "$(claude-metered meter init zsh)"' ;;
        *) file='~/.bashrc' line='eval "$(claude-metered meter init bash)"' ;;
    esac
    printf '\nTo meter every session, add this to the end of %s and open a new terminal:\n\n' "$file"
    case :$PATH: in
        *:"$folder":*) ;;
        *) printf '    %s\n' "$path_line" ;;
    esac
    printf '    %s\n' "$line"
}

# All work is in a function, so that a download of this script that was cut short does nothing.
main() {
    release=${1:-$published_at}
    release=${release%/}
    [ -n "$release" ] || fail 'name a release: sh install.sh ADDRESS_OR_FOLDER'
    folder=${CLAUDE_METERED_BIN_DIR:-$HOME/.local/bin}
    target=$(target)

    # Beside the program, so that moving it in is one step, which a running launch survives.
    mkdir -p -- "$folder"
    folder=$(CDPATH='' cd -- "$folder" && pwd)
    scratch=$(mktemp -d "$folder/.claude-metered.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 1' HUP INT TERM

    get SHA256SUMS
    entry=$(grep -E "^[0-9a-f]{64}  claude-metered-[^/ ]+-$target\.tar\.gz\$" "$scratch/SHA256SUMS") ||
        fail "$release has no archive for $target"
    archive=${entry##* }
    get "$archive"
    [ "$(checksum "$scratch/$archive")" = "${entry%% *}" ] ||
        fail "the checksum of $archive is wrong, so nothing was installed"

    tar -xzof "$scratch/$archive" -C "$scratch"
    program=$scratch/${archive%.tar.gz}/claude-metered
    "$program" meter --help >/dev/null || fail "the program in $archive does not run here"
    mv -f "$program" "$folder/claude-metered"
    printf 'Installed %s as %s\n' "${archive%.tar.gz}" "$folder/claude-metered"
    advise
}

main "$@"
