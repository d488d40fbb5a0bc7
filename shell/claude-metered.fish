# Makes `claude` run claude-metered; `command claude` goes round it. In config.fish, after any
# alias for claude:
#
#     claude-metered meter init fish | source

# A tool's shell has our telemetry switch without our address, and so would wake any exporter.
if test "$CLAUDE_CODE_ENABLE_TELEMETRY" = "$CLAUDE_METERED_ENABLED_TELEMETRY"
    and not string match -q -- '*/claude-metered/*' "$OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"
    set -e -g CLAUDE_CODE_ENABLE_TELEMETRY CLAUDE_METERED_ENABLED_TELEMETRY
end

function __claude_metered_init
    set -l old claude
    if functions -q claude
        set -l definition (functions claude)
        if string match -qr -- '^function .*--description .alias ' $definition
            set old (string replace -rf -- '^\s*(.*) \$argv[;\s]*$' '$1' $definition)
        else if string match -q -- '*claude-metered*' $definition
            return 0
        else
            set old ''
        end
    end
    if set -l new (command claude-metered --meter-internal alias "$old")
        echo "function claude; $new \$argv; end" | source
    else
        echo 'claude-metered: left your own `claude` alias or function alone. Make it run claude-metered.' >&2
    end
end
__claude_metered_init
functions -e __claude_metered_init

# `meter init` puts the generated completions in place of the next line.
: completions
complete -c claude -n 'not __fish_seen_subcommand_from meter' --force-files
complete -c claude-metered --wraps claude
