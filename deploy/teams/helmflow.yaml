# One set of workers for two teams; docs/teams.md explains it. An administrator sets the vars, and deploys this in local mode:
#   helmflow deploy -f deploy/teams/helmflow.yaml --var version=1.0.0
apiVersion: helmflow/v1
name: workers

vars:
  cluster: production
  image: registry.example.com/helmflow
  temporal: temporal.example.com:7233
  version: null
  # These say who gets in, so they have no default: your organisation on GitHub, and the line of each person's .pub file.
  owner: null
  adaKey: null
  bobKey: null

defaults:
  helmVersion: 4
  # It holds the workers' key, so give no tenant a role in it.
  namespace: helmflow

releases:
  - name: accounts
    manifests: [accounts.yaml]
  - name: workers
    chart: ../chart
    needs: [accounts]
    values:
      - cluster: $(vars.cluster)
        image: {repository: $(vars.image), tag: $(vars.version)}
        temporal:
          address: $(vars.temporal)
          apiKey: {secret: temporal}
        # Each identity has "as", so the workers need no rbac of their own.
        policy:
          identities:
            - name: shop-ci
              oidc:
                issuer: https://token.actions.githubusercontent.com
                audience: helmflow-$(vars.cluster)
                claims: {repository: $(vars.owner)/shop, ref: refs/heads/main}
              may: [deploy]
              stacks: [shop]
              as: {serviceAccount: shop/deployer}
            # A person is named by their login, so that they cannot approve a job that they have set off.
            - name: ada
              sshKey: $(vars.adaKey)
              may: [operate, approve]
              stacks: [shop]
              as: {serviceAccount: shop/deployer}
            - name: platform-ci
              oidc:
                issuer: https://token.actions.githubusercontent.com
                audience: helmflow-$(vars.cluster)
                claims: {repository: $(vars.owner)/platform, ref: refs/heads/main}
              may: [deploy]
              as: {serviceAccount: platform/deployer}
            # To approve or steer the shop's runs, which act as another account, he would need stacks: [platform, shop].
            - name: bob
              sshKey: $(vars.bobKey)
              may: [deploy, operate, approve, override]
              as: {serviceAccount: platform/deployer}
          approvals:
            - {stacks: [shop], count: 1}
