apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backupschedules.shop.example.com
spec:
  group: shop.example.com
  scope: Namespaced
  names:
    kind: BackupSchedule
    plural: backupschedules
    singular: backupschedule
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [statefulSet, schedule]
              properties:
                statefulSet: {type: string, description: The database to back up.}
                schedule: {type: string, description: A cron expression.}
                keep: {type: integer, minimum: 1, description: How many backups to keep.}
