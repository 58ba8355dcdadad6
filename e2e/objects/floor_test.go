package objects_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
)

func TestGeneratedStepsGoNoWorseThanWithHelm(t *testing.T) {
	t.Parallel()
	inBatches(t, 4, (*batch).holdsAgainstHelm)
}

// roles are what an object of a trial against Helm may be in one revision.
var roles = []fields{
	{}, {}, {"helm.sh/resource-policy": "keep"}, {"helm.sh/resource-policy": "retain"},
	{"helm.sh/hook": "pre-install"}, {"helm.sh/hook": "pre-install", "helm.sh/resource-policy": "keep"}, {"helm.sh/hook": "pre-install,pre-upgrade"},
	{"helm.sh/hook": "post-install,post-upgrade", "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded"},
	{"helm.sh/hook": "post-upgrade,pre-delete", "helm.sh/hook-delete-policy": "hook-succeeded"},
	{"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": "hook-failed"}, {"helm.sh/hook": "post-delete,pre-rollback"},
}

// addRoles gives each revision objects that are hooks in one, kept in another and missing from a third.
func (c *trial) addRoles() {
	for _, name := range []string{"x", "y", "z"} {
		k, role := kinds[c.IntN(4)], roles[c.IntN(len(roles))]
		for _, r := range c.revisions {
			if c.IntN(2) == 0 {
				role = roles[c.IntN(len(roles))]
			}
			if c.IntN(5) > 0 {
				object := c.object(k, name)
				object["metadata"].(fields)["annotations"] = role
				r.objects[k.name+"/"+name] = object
			}
		}
	}
}

// edits are what people and controllers do between two steps.
var edits = []string{
	`{"metadata":{"annotations":{"helm.sh/resource-policy":"keep"}}}`,
	`{"metadata":{"annotations":{"meta.helm.sh/release-name":null,"meta.helm.sh/release-namespace":null}}}`,
	`{"metadata":{"labels":{"a":"edited","foreign":"x"}}}`,
	"delete",
}

// edit does the same to an object that both sides have.
func (b *batch) edit(c *trial) {
	ours, helms := b.live(c, c.ours), b.live(c, c.oracle)
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(ours)), func(key string) bool { return helms[key] == nil })
	if len(keys) == 0 || c.IntN(2) == 0 {
		return
	}
	o, edit := ours[keys[c.IntN(len(keys))]], edits[c.IntN(len(edits))]
	k := kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.name == o.GetKind() })]
	for _, namespace := range []string{c.ours, c.oracle} {
		if edit == "delete" {
			b.Check(b.resource(k, namespace).Delete(b.T.Context(), o.GetName(), metav1.DeleteOptions{}))
			continue
		}
		_, err := b.resource(k, namespace).Patch(b.T.Context(), o.GetName(), types.MergePatchType, []byte(edit), metav1.PatchOptions{FieldManager: "kubectl-patch"})
		b.Check(err)
	}
}

// contest is a trial against Helm.
type contest struct {
	*trial
	// doubtful has the objects of failed revisions. Helm forgets those, and helmflow removes them.
	doubtful map[string]bool
	// over says that one side has failed where the other has not, so that their releases are no longer alike.
	over bool
	// deployed are the revisions that have succeeded on both sides.
	deployed []int
}

// holdsAgainstHelm takes each trial through its revisions, perhaps a rollback, and an uninstall.
func (b *batch) holdsAgainstHelm() {
	var contests []*contest
	for _, c := range b.trials {
		c.tame = c.tame || c.number%4 > 0
		c.revisions = c.charts()
		c.addRoles()
		contests = append(contests, &contest{trial: c, doubtful: map[string]bool{}})
	}
	those := func(takePart func(*contest) bool) []*contest {
		return slices.DeleteFunc(slices.Clone(contests), func(c *contest) bool { return c.over || !takePart(c) })
	}
	compared := 0
	for step := 0; slices.ContainsFunc(contests, func(c *contest) bool { return step < len(c.revisions) }); step++ {
		upgrading := those(func(c *contest) bool { return step < len(c.revisions) })
		for _, c := range upgrading {
			b.chart(c.ours, step, c.revisions[step])
		}
		compared += b.compare(fmt.Sprint("chart ", step+1), upgrading,
			func(c *contest) []string {
				return []string{"upgrade", "--install", "r", "./" + c.ours, "--disable-openapi-validation"}
			},
			func(namespaces []string) map[string]api.ReleaseStatus { return b.run(namespaces, "", "deploy") },
			func(c *contest, status api.ReleaseStatus) {
				if status.Phase == api.PhaseDeployed {
					c.deployed = append(c.deployed, status.Revision)
					return
				}
				for key := range c.revisions[step].objects {
					c.doubtful[key] = true
				}
			})
	}
	for _, c := range those(func(c *contest) bool { return len(c.deployed) > 1 && c.IntN(4) == 0 }) {
		revision := fmt.Sprint(c.deployed[0])
		compared += b.compare("the rollback", []*contest{c}, func(*contest) []string { return []string{"rollback", "r", revision} },
			func([]string) map[string]api.ReleaseStatus {
				return map[string]api.ReleaseStatus{c.ours: b.Run("rollback", c.ours+"/r", revision, "-o", "json").Release("r")}
			}, func(c *contest, status api.ReleaseStatus) { c.over = c.over || !status.Phase.Succeeded() })
	}
	compared += b.compare("the uninstall", those(func(*contest) bool { return true }), func(*contest) []string { return []string{"uninstall", "r"} },
		func(namespaces []string) map[string]api.ReleaseStatus {
			return b.run(namespaces, "", "destroy", "--yes")
		}, func(*contest, api.ReleaseStatus) {})
	b.T.Logf("%d steps compared; %d of %d cases ended early, as Helm failed", compared, len(contests)-len(those(func(*contest) bool { return true })), len(contests))
}

// compare takes one step with both programs, and returns the number of contests.
func (b *batch) compare(step string, contests []*contest, helmArgs func(*contest) []string, run func([]string) map[string]api.ReleaseStatus, then func(*contest, api.ReleaseStatus)) int {
	var namespaces []string
	before := map[string]map[string]*unstructured.Unstructured{}
	for _, c := range contests {
		b.edit(c.trial)
		namespaces, before[c.ours], before[c.oracle] = append(namespaces, c.ours), b.live(c.trial, c.ours), b.live(c.trial, c.oracle)
	}
	helms := b.helmEach(contests, helmArgs)
	ours := run(namespaces)
	for _, c := range contests {
		status, helm := ours[c.ours], helms[c]
		// Where a chart is meant to fail, Helm may fail earlier, for a reason of its own.
		c.over = status.Phase.Succeeded() != (helm.Code == 0) || helm.Code != 0 && !strings.Contains(helm.Stderr, "not a key")
		if helm.Code == 0 && !status.Phase.Succeeded() {
			b.T.Errorf("Helm got through %s, and helmflow ended %s: %s\n%s", step, status.Phase, status.Message, c)
		}
		if c.over {
			b.T.Logf("case %d ends at %s: Helm says %.200s", c.number, step, helm.Stderr)
		} else {
			ourNow, helmsNow := b.live(c.trial, c.ours), b.live(c.trial, c.oracle)
			for key, was := range before[c.ours] {
				if survived(before[c.oracle][key], helmsNow[key]) && !survived(was, ourNow[key]) && !c.doubtful[key] {
					b.T.Errorf("in %s helmflow deleted %s, which Helm left\n%s", step, key, c)
				}
			}
		}
		then(c, status)
	}
	return len(contests)
}

func survived(before, after *unstructured.Unstructured) bool {
	return before != nil && after != nil && before.GetUID() == after.GetUID()
}

func (b *batch) helmEach(contests []*contest, args func(*contest) []string) map[*contest]harness.Result {
	var mu sync.Mutex
	results := map[*contest]harness.Result{}
	var running errgroup.Group
	running.SetLimit(3)
	for _, c := range contests {
		running.Go(func() error {
			result := b.Tool(b.mode.Applies, append(args(c), "--namespace", c.oracle)...)
			mu.Lock()
			defer mu.Unlock()
			results[c] = result
			return nil
		})
	}
	_ = running.Wait() // The results tell.
	return results
}
