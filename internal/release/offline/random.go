package offline

import (
	"context"
	"reflect"
	"strings"
	"sync"

	"github.com/helmflow/helmflow/internal/chart/fetch"
)

// random stands for what differs each time that a chart is rendered, so that two trees differ only where their stacks do.
const random = "[random]"

// unsteady are the template functions that give another result each time, as their calls begin.
var unsteady = []string{
	"randAlpha", "randNumeric", "randAscii", "randInt", "randBytes", "uuidv4", "shuffle", " now", "(now", "{now",
	"genCA", "genSelfSigned", "genSignedCert", "genPrivateKey", "htpasswd", "bcrypt", "encryptAES",
}

// mentioned returns which of those, and of lookup, a chart has. It looks once at each chart.
func (e *Engine) mentioned(ctx context.Context, chart *fetch.Fetched) ([]string, error) {
	once, _ := e.mentions.LoadOrStore(chart.ContentDigest, sync.OnceValues(func() ([]string, error) {
		return e.pool.Mentioned(ctx, chart.Archive, append([]string{lookup}, unsteady...))
	}))
	return once.(func() ([]string, error))()
}

// markRandom replaces what differs from a second rendering.
func markRandom(objects, again []Object) {
	for i := 0; i < len(objects) && len(objects) == len(again); i++ {
		steadied(objects[i].Content, again[i].Content)
	}
}

func steadied(node, other any) any {
	switch node := node.(type) {
	case map[string]any:
		fields, _ := other.(map[string]any)
		for key, value := range node {
			node[key] = steadied(value, fields[key])
		}
		return node
	case []any:
		items, _ := other.([]any)
		for i := 0; i < len(node) && len(node) == len(items); i++ {
			node[i] = steadied(node[i], items[i])
		}
		return node
	case string:
		text, _ := other.(string)
		if lines, others := strings.Split(node, "\n"), strings.Split(text, "\n"); len(lines) > 1 && len(lines) == len(others) {
			for i := range lines {
				lines[i] = steadied(lines[i], others[i]).(string)
			}
			return strings.Join(lines, "\n")
		}
	}
	if reflect.DeepEqual(node, other) {
		return node
	}
	return random
}
