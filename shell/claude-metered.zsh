# Makes `claude` run claude-metered; `command claude` goes round it. In ~/.zshrc, after compinit
# and any alias for claude:
#
#     eval "$(claude-metered meter init zsh)"

# A tool's shell has our telemetry switch without our address, and so would wake any exporter.
if [[ ${CLAUDE_CODE_ENABLE_TELEMETRY-} == "${CLAUDE_METERED_ENABLED_TELEMETRY-}" &&
    ${OTEL_EXPORTER_OTLP_LOGS_ENDPOINT-} != */claude-metered/* ]]; then
    unset CLAUDE_CODE_ENABLE_TELEMETRY CLAUDE_METERED_ENABLED_TELEMETRY
fi

() {
    local old=${aliases[claude]-claude} new
    case ${functions[claude]-} in
        *claude-metered*) (( ${+aliases[claude]} )) || return 0 ;;
        ?*) old= ;;
    esac
    if new=$(command claude-metered --meter-internal alias "$old"); then
        # The function serves scripts. The alias spares a subshell, which would take `kill $!`.
        eval "function claude { $new \"\$@\"; }"
        alias claude="$new"
    else
        print -u2 -r "claude-metered: left your own \`claude\` alias or function alone. Make it run claude-metered."
    fi
}

if (( ${+functions[compdef]} )); then
# `meter init` puts the generated completions in place of the next line.
: completions
_claude_metered() {
    local matches=$compstate[nmatches] alias_end=${words[(I)--meter-alias-end]}
    if (( alias_end > 0 && alias_end < CURRENT )); then
        words=(claude "${(@)words[alias_end+1,-1]}")
        (( CURRENT -= alias_end - 1 ))
    fi
    _claude "$@"
    (( compstate[nmatches] > matches )) || _files
}
compdef _claude_metered claude claude-metered
fi
