# Copy into .gitlab-ci.yml. It plans on a merge request and deploys on the default branch, with no
# cluster credentials. Set these CI/CD variables:
#   HELMFLOW_IMAGE (built from deploy/Dockerfile), TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE,
#   TEMPORAL_API_KEY (masked), HELMFLOW_UI_URL (optional)
# The key that plans can also deploy, so whoever can push a branch here has the workers' rights.
# A stack with SOPS files also needs the sops program and its key.
.helmflow:
  image:
    name: $HELMFLOW_IMAGE
    entrypoint: [""]
  variables:
    STACK_ENVIRONMENT: production
  before_script:
    - ': "${TEMPORAL_ADDRESS:?set this CI/CD variable}"'

plan:
  extends: .helmflow
  stage: test
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - helmflow plan -e "$STACK_ENVIRONMENT" -o markdown >plan.md
  artifacts:
    when: always
    expose_as: helmflow plan
    paths: [plan.md]

deploy:
  extends: .helmflow
  stage: deploy
  environment: production
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  # The run outlives its job, and a job that is retried attaches to it.
  retry:
    max: 2
    when: runner_system_failure
  script:
    - helmflow deploy -e "$STACK_ENVIRONMENT" --junit helmflow.xml
  artifacts:
    when: always
    reports:
      junit: helmflow.xml
