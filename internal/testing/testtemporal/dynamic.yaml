# New namespaces and search attributes can be used at once.
system.namespaceCacheRefreshInterval: [{value: 200ms}]
system.forceSearchAttributesCacheRefreshOnRead: [{value: true}]
# One small server for many tests: few partitions, no scanners, and no limit on lists.
matching.numTaskqueueReadPartitions: [{value: 1}]
matching.numTaskqueueWritePartitions: [{value: 1}]
history.transferProcessorMaxPollRPS: [{value: 2000}]
history.timerProcessorMaxPollRPS: [{value: 200}]
frontend.namespaceRPS.visibility: [{value: 1000}]
worker.taskQueueScannerEnabled: [{value: false}]
worker.historyScannerEnabled: [{value: false}]
# Off by default, and a team may turn it on.
frontend.WorkflowPauseEnabled: [{value: true}]
