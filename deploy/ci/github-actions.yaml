# Copy to .github/workflows/helmflow.yaml. It plans on a pull request and deploys on main, with no
# cluster credentials. Set these for the repository:
#   variables  TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, HELMFLOW_UI_URL (optional),
#              HELMFLOW_ARCHIVE_URL and HELMFLOW_ARCHIVE_SHA256 (a linux_amd64 archive from `make dist`)
#   secret     TEMPORAL_API_KEY
# The key that plans can also deploy, so whoever can push a branch here has the workers' rights.
# A stack with SOPS files also needs the sops program and its key.
name: helmflow

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  STACK_ENVIRONMENT: production
  TEMPORAL_ADDRESS: ${{ vars.TEMPORAL_ADDRESS }}
  TEMPORAL_NAMESPACE: ${{ vars.TEMPORAL_NAMESPACE }}
  HELMFLOW_UI_URL: ${{ vars.HELMFLOW_UI_URL }}

jobs:
  plan:
    # A pull request from a fork gets no secrets.
    if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    concurrency:
      group: helmflow-plan-${{ github.ref }}
      cancel-in-progress: true
    steps:
      - &checkout
        uses: actions/checkout@v5
        with:
          persist-credentials: false
      - &install
        name: Install helmflow
        env:
          URL: ${{ vars.HELMFLOW_ARCHIVE_URL }}
          SHA256: ${{ vars.HELMFLOW_ARCHIVE_SHA256 }}
        run: |
          mkdir "$RUNNER_TEMP/helmflow"
          cd "$RUNNER_TEMP/helmflow"
          curl --fail --silent --show-error --location --retry 3 --output archive.tar.gz "$URL"
          echo "$SHA256  archive.tar.gz" | sha256sum --check
          tar -xzf archive.tar.gz helmflow
          pwd >>"$GITHUB_PATH"
      - name: Plan
        env:
          TEMPORAL_API_KEY: ${{ secrets.TEMPORAL_API_KEY }}
        run: |
          : "${TEMPORAL_ADDRESS:?set this variable for the repository}"
          exec helmflow plan -e "$STACK_ENVIRONMENT" -o markdown >"$RUNNER_TEMP/plan.md"
      - name: Comment
        # A plan that failed says why.
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: |
          if [ -s "$RUNNER_TEMP/plan.md" ]; then
            gh pr comment "$PULL_REQUEST" --body-file "$RUNNER_TEMP/plan.md" --edit-last --create-if-none
          fi

  deploy:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: production
    # No concurrency group: a newer run takes over from an older one, so a fix does not queue
    # behind a broken deploy. A job that is retried attaches to its open run.
    steps:
      - *checkout
      - *install
      - name: Deploy
        env:
          TEMPORAL_API_KEY: ${{ secrets.TEMPORAL_API_KEY }}
        run: |
          : "${TEMPORAL_ADDRESS:?set this variable for the repository}"
          # A cancelled job signals only this shell.
          exec helmflow deploy -e "$STACK_ENVIRONMENT" --junit helmflow.xml
      - name: Keep the JUnit report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: helmflow-junit-${{ github.run_attempt }}
          path: helmflow.xml
          if-no-files-found: ignore
