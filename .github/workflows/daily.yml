# Claude Code is released almost daily. A switch, a source or a flag that changes fails here.
name: daily

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest-client:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - name: Allow the namespaces that seal the real client off
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Find the newest Claude Code
        run: |
          version=$(npm view @anthropic-ai/claude-code version)
          echo "CLAUDE_CODE_TEST_VERSION=$version" | tee -a "$GITHUB_ENV"
      - run: .ci/run

  advisories:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - run: cargo install --locked cargo-audit
      - run: cargo audit
