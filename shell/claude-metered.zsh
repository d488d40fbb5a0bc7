# Makes `claude` run claude-metered; `command claude` goes round it. In ~/.zshrc, after compinit
# and any alias for claude:
#
#     eval "$(claude-metered meter init zsh)"

# It leaves no alias, which would break or hide a function that is defined later.
() {
    local old=${aliases[claude]-claude} new
    unset CLAUDE_METERED_OWN
    case ${functions[claude]-} in
        *--meter-alias-end*) (( ${+aliases[claude]} )) || return 0 ;;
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

if (( ${+functions[compdef]} )); then
# `meter init` puts the generated completions in place of the next line.
: completions
_claude_metered() {
    local matches=$compstate[nmatches]
    _claude "$@"
    (( compstate[nmatches] > matches )) || _files
}
compdef _claude_metered claude claude-metered
fi
