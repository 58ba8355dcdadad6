# The state that a pod moves to next, or null if it stays as it is.
def annotation($name): .metadata.annotations["sim.helmflow.io/" + $name];
def one_shot: .spec.restartPolicy != "Always";
def unpullable: any(.spec.containers[], .spec.initContainers[]?; .image | contains("does-not-exist"));
def lingers: annotation("outcome") == "hold" or annotation(if one_shot then "run-for" else "ready-after" end);

def outcome:
  annotation("outcome") as $wanted
  | if $wanted == "hold" then null
    elif ($wanted == "fail" or $wanted == "crash-loop") and .spec.restartPolicy == "Never" then "failed"
    elif $wanted == "fail" or $wanted == "crash-loop" then
      if .status.containerStatuses[0].state.waiting.reason == "CrashLoopBackOff" then null else "crash-loop" end
    elif one_shot then "succeeded"
    elif .status.containerStatuses[0].ready then null
    else "ready"
    end;

# The apiserver itself removes a pod that has no grace left. KWOK deletes by name, and could hit its successor.
if .metadata.deletionTimestamp then (if .metadata.deletionGracePeriodSeconds == 0 then null else "deleted" end)
elif .status.phase == "Succeeded" or .status.phase == "Failed" then null
elif .status.phase == "Pending" and unpullable then (if .status.containerStatuses then null else "unpullable" end)
elif .status.phase == "Pending" and lingers then "running"
else outcome
end
