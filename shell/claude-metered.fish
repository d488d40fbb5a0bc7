# Makes `claude` run claude-metered; `command claude` goes round it. In config.fish, after any
# alias for claude:
#
#     claude-metered meter init fish | source

function __claude_metered_init
    set -l old claude
    set -e -g CLAUDE_METERED_OWN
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
        # For `meter doctor`, which can't see this shell's functions.
        set -gx CLAUDE_METERED_OWN 1
    end
end
__claude_metered_init
functions -e __claude_metered_init

# `meter init` puts the generated completions in place of the next line.
: completions
complete -c claude -n 'not __fish_seen_subcommand_from meter' --force-files
complete -c claude-metered --wraps claude
