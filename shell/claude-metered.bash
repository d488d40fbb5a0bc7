# shellcheck shell=bash
# Makes `claude` run claude-metered; `command claude` goes round it. In ~/.bashrc, after any alias
# for claude:
#
#     eval "$(claude-metered meter init bash)"

# A tool's shell has our telemetry switch without our address, and so would wake any exporter.
if [[ ${CLAUDE_CODE_ENABLE_TELEMETRY-} == "${CLAUDE_METERED_ENABLED_TELEMETRY-}" &&
    ${OTEL_EXPORTER_OTLP_LOGS_ENDPOINT-} != */claude-metered/* ]]; then
    unset CLAUDE_CODE_ENABLE_TELEMETRY CLAUDE_METERED_ENABLED_TELEMETRY
fi

__claude_metered_init() {
    local old new
    if old=$(alias claude 2>/dev/null); then
        eval "old=${old#*=}"
    else
        old=claude
    fi
    case $(declare -f claude) in
        *claude-metered*) alias claude >/dev/null 2>&1 || return 0 ;;
        ?*) old= ;;
    esac
    if new=$(command claude-metered --meter-internal alias "$old"); then
        # The function serves scripts. The alias spares a subshell, which would take `kill $!`.
        eval "function claude { $new \"\$@\"; }"
        # shellcheck disable=SC2139
        alias claude="$new"
    else
        echo "claude-metered: left your own \`claude\` alias or function alone. Make it run claude-metered." >&2
    fi
}
__claude_metered_init
unset -f __claude_metered_init

# `meter init` puts the generated completions in place of the next line.
: completions
complete -F _claude -o bashdefault -o default claude-metered
