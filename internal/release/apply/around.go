package apply

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/warn"
)

// applyAround serves a rollback that has met conflicts. It applies all other fields, so that a number of
// replicas that someone has changed does not keep a bad image in place.
func (c *Change) applyAround(ctx context.Context, o kube.Object, live *unstructured.Unstructured, conflicts []conflict, refusal error) (*unstructured.Unstructured, error) {
	in, err := c.input(ctx, o, live)
	if err != nil {
		return nil, err
	}
	config := merge.Configuration(in)
	if live, err = c.leaveReplicas(ctx, config, o, live); err != nil {
		return nil, err
	}
	config.SetUID(live.GetUID())
	var kept []string
	for _, found := range conflicts {
		dropField(config.Object, found.field)
		kept = append(kept, fmt.Sprintf("%s as %q has set it", found.field, found.with.Manager))
	}
	applied, err := c.send(ctx, c.writer(), o, config, live)
	switch onlyScaled := !slices.ContainsFunc(conflicts, func(found conflict) bool { return !merge.Scales(found.with) }); {
	case err != nil && !Refused(err):
		return nil, err
	case err != nil, !c.Concedes && !onlyScaled:
		return nil, refusal
	}
	warn.Printf(ctx, "%s keeps %s", o, strings.Join(kept, ", and "))
	return applied, nil
}

var (
	itemKey  = `([^=,\]]+)=("(?:[^"\\]|\\.)*"|[^,\]]*)`
	itemKeys = regexp.MustCompile(itemKey)
	listItem = regexp.MustCompile(`^\[((?:` + itemKey + `,?)+)\]`)
)

// dropField removes what a conflict's path names, such as .spec.containers[name="app"].image. Keys may hold dots.
func dropField(node any, path string) {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			if rest, ok := strings.CutPrefix(path, "."+key); ok && rest == "" {
				delete(node, key)
			} else if ok {
				dropField(value, rest)
			}
		}
	case []any:
		match := listItem.FindStringSubmatch(path)
		for i := 0; match != nil && i < len(node); i++ {
			if hasKeys(node[i], match[1]) {
				dropField(node[i], path[len(match[0]):])
			}
		}
	}
}

// hasKeys takes a key that the item leaves out for its default.
func hasKeys(item any, keys string) bool {
	return !slices.ContainsFunc(itemKeys.FindAllStringSubmatch(keys, -1), func(pair []string) bool {
		value := kube.Child(item, pair[1])
		return value != nil && fmt.Sprint(value) != pair[2] && strconv.Quote(fmt.Sprint(value)) != pair[2]
	})
}
