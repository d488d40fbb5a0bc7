# shellcheck shell=bash
# Makes `claude` run claude-metered; `command claude` goes round it. In ~/.bashrc, after any alias
# for claude:
#
#     eval "$(claude-metered meter init bash)"

# It leaves no alias, which would rename or hide a function that is defined later.
__claude_metered_init() {
    local old new
    unset CLAUDE_METERED_OWN
    if old=$(alias claude 2>/dev/null); then
        eval "old=${old#*=}"
    else
        old=claude
    fi
    case $(declare -f claude) in
        *--meter-alias-end*) alias claude >/dev/null 2>&1 || return 0 ;;
        *claude-metered*) [[ $old == *claude-metered* ]] || return 0 ;;
        ?*) old= ;;
    esac
    if new=$(command claude-metered --meter-internal alias "$old"); then
        unalias claude 2>/dev/null || true
        eval "function claude { $new \"\$@\"; }"
    else
        # For `meter doctor`, which can't see this shell's functions.
        export CLAUDE_METERED_OWN=1
    fi
}
__claude_metered_init
unset -f __claude_metered_init

# `meter init` puts the generated completions in place of the next line.
: completions
complete -F _claude -o bashdefault -o default claude-metered
