# Copy into .gitlab-ci.yml; docs/ci.md explains it. A merge request is checked with no secret. The
# default branch deploys staging, and then promotes it to production.
#
# Set these CI/CD variables:
#   HELMFLOW_IMAGE (built from deploy/Dockerfile), TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE,
#   HELMFLOW_UI_URL (optional), and TEMPORAL_API_KEY
# Mask the key and protect it, so that only protected branches get it.
#
# The two jobs that deploy sign with their own token. Add this to each cluster's policy (docs/teams.md):
#   - name: gitlab
#     may: [deploy]
#     oidc:
#       issuer: https://gitlab.com
#       audience: helmflow-CLUSTER
#       claims: {project_path: OWNER/NAME, ref_type: branch, ref: main, ref_protected: "true"}
#
# The stack is ./helmflow.yaml. It declares the variable tag, and gives each cluster its workerKey.
# With SOPS files, the two jobs that deploy also need the sops program and its key.
.helmflow:
  image:
    name: $HELMFLOW_IMAGE
    entrypoint: [""]

.review:
  stage: test
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

.deploy:
  extends: .helmflow
  stage: deploy
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  # The run outlives its job, and a job that is retried attaches to it.
  retry:
    max: 2
    when: runner_system_failure
  before_script:
    - ': "${TEMPORAL_ADDRESS:?set this CI/CD variable}"'
  artifacts:
    when: always
    reports:
      junit: helmflow.xml

# helmflow's image has no git.
base:
  extends: .review
  image: buildpack-deps:scm
  script:
    - git fetch --depth 1 origin "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    - git archive --output base.tar "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
  artifacts:
    expire_in: 1 day
    paths: [base.tar]

check:
  extends: [.helmflow, .review]
  needs: [base]
  script:
    - |
      work=$(mktemp -d)
      mkdir "$work/base"
      tar -xf base.tar -C "$work/base"
      for environment in staging production; do
        helmflow validate -e "$environment" --var tag=review
        helmflow template -e "$environment" --var tag=review --output-dir "$work/after/$environment"
        # A broken base must not block the merge request that mends it.
        mkdir -p "$work/before/$environment"
        helmflow template -f "$work/base/helmflow.yaml" -e "$environment" --var tag=review --output-dir "$work/before/$environment" ||
          echo "The base does not render for $environment, so objects may show as new."
      done
      (cd "$work" && diff -ruN before after) >rendered.diff || [ $? = 1 ]
      cat rendered.diff
  artifacts:
    expose_as: rendered changes
    paths: [rendered.diff]

# Build and push your images in an earlier stage.
staging:
  extends: .deploy
  environment: staging
  id_tokens:
    HELMFLOW_ID_TOKEN:
      # One helmflow-CLUSTER for each of the environment's clusters.
      aud: [helmflow-staging]
  script:
    - helmflow deploy -e staging --var "tag=$CI_COMMIT_SHA" --junit helmflow.xml

# Add "when: manual" to have a person start it.
production:
  extends: .deploy
  needs: [staging]
  environment: production
  id_tokens:
    HELMFLOW_ID_TOKEN:
      # --from also reads staging's clusters, whose workers so get a token that production takes.
      aud: [helmflow-production, helmflow-staging]
  script:
    - helmflow deploy -e production --from staging --junit helmflow.xml
