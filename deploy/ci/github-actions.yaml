# Copy to .github/workflows/helmflow.yaml; docs/ci.md explains it. A pull request is checked with no
# secret. A push to main deploys staging, and then promotes it to production.
#
# Set these variables for the repository:
#   TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, HELMFLOW_UI_URL (optional),
#   HELMFLOW_ARCHIVE_URL and HELMFLOW_ARCHIVE_SHA256 (a linux_amd64 archive from `make dist`)
# Make TEMPORAL_API_KEY a secret of the environments staging and production, and limit both to the
# branch main. As a secret of the repository, any branch could use it.
#
# The two jobs that deploy sign with their own token. Add this to each cluster's policy (docs/teams.md):
#   - name: github
#     may: [deploy]
#     oidc:
#       issuer: https://token.actions.githubusercontent.com
#       audience: helmflow-CLUSTER
#       claims: {repository: OWNER/NAME, ref: refs/heads/main}
#
# The stack is ./helmflow.yaml. It declares the variable tag, and gives each cluster its workerKey.
# With SOPS files, the two jobs that deploy also need the sops program and its key.
name: helmflow

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    concurrency:
      group: helmflow-check-${{ github.ref }}
      cancel-in-progress: true
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # This is the pull request merged into its base, which is the first parent.
          fetch-depth: 2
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
      - name: Check out the base
        run: git worktree add --detach "$RUNNER_TEMP/base" HEAD^1
      - name: Render and compare
        run: |
          for environment in staging production; do
            helmflow validate -e "$environment" --var tag=review
            helmflow template -e "$environment" --var tag=review --output-dir "$RUNNER_TEMP/after/$environment"
            # A broken base must not block the pull request that mends it.
            mkdir -p "$RUNNER_TEMP/before/$environment"
            helmflow template -f "$RUNNER_TEMP/base/helmflow.yaml" -e "$environment" --var tag=review --output-dir "$RUNNER_TEMP/before/$environment" ||
              echo "The base does not render for $environment, so objects may show as new." >>"$GITHUB_STEP_SUMMARY"
          done
          cd "$RUNNER_TEMP"
          diff -ruN before after >rendered.diff || [ $? = 1 ]
          cat rendered.diff
          # A summary holds 1 MiB. The log above has all of it.
          printf '### Rendered changes\n~~~~diff\n%s\n~~~~\n' "$(head -c 1000000 rendered.diff)" >>"$GITHUB_STEP_SUMMARY"

  # These have no concurrency group: a newer run takes over from an older one, so a fix does not
  # queue behind a broken deploy. A job that is retried attaches to its open run.
  staging:
    if: github.event_name == 'push'
    # Add the job that builds and pushes your images here, under needs.
    runs-on: ubuntu-latest
    environment: staging
    permissions:
      contents: read
      id-token: write
    steps:
      - &checkout
        uses: actions/checkout@v5
        with:
          persist-credentials: false
      - *install
      - name: Deploy
        env: &temporal
          TEMPORAL_ADDRESS: ${{ vars.TEMPORAL_ADDRESS }}
          TEMPORAL_NAMESPACE: ${{ vars.TEMPORAL_NAMESPACE }}
          TEMPORAL_API_KEY: ${{ secrets.TEMPORAL_API_KEY }}
          HELMFLOW_UI_URL: ${{ vars.HELMFLOW_UI_URL }}
        run: |
          : "${TEMPORAL_ADDRESS:?set this variable for the repository}"
          # A cancelled job signals only this shell.
          exec helmflow deploy -e staging --var "tag=$GITHUB_SHA" --junit helmflow.xml
      - &report
        name: Keep the JUnit report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: helmflow-junit-${{ github.job }}-${{ github.run_attempt }}
          path: helmflow.xml
          if-no-files-found: ignore

  production:
    needs: staging
    runs-on: ubuntu-latest
    # Give this environment required reviewers to have a person approve.
    environment: production
    permissions:
      contents: read
      id-token: write
    steps:
      - *checkout
      - *install
      - name: Promote
        env: *temporal
        run: |
          : "${TEMPORAL_ADDRESS:?set this variable for the repository}"
          exec helmflow deploy -e production --from staging --junit helmflow.xml
      - *report
