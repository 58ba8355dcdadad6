package offline

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/kube"
)

// random stands for what differs each time that a chart is rendered, so that two trees differ only where their stacks do.
const random = "[random]"

// clockCalls are the ways in which templates ask for the time.
var clockCalls = []string{" now |", " now|", " now }", " now}", " now -}", " now)", "(now", "{now"}

// unsteady are the template functions that give another result each time, as their calls begin.
var unsteady = []string{
	"randAlpha", "randNumeric", "randAscii", "randInt", "randBytes", "uuidv4", "shuffle",
	"genCA", "genSelfSigned", "genSignedCert", "genPrivateKey", "htpasswd", "bcrypt", "encryptAES",
}

// mentioned returns which of those, and of lookup, a chart has. It looks once at each chart.
func (e *Engine) mentioned(ctx context.Context, chart *fetch.Fetched) ([]string, error) {
	once, _ := e.mentions.LoadOrStore(chart.ContentDigest, sync.OnceValues(func() ([]string, error) {
		return e.pool.Mentioned(ctx, chart.Archive, slices.Concat([]string{lookup}, unsteady, clockCalls))
	}))
	return once.(func() ([]string, error))()
}

// awaitTick lets a second rendering see another time than the first, if the chart may ask for it.
func awaitTick(ctx context.Context, mentioned []string) error {
	if !slices.ContainsFunc(mentioned, func(word string) bool { return slices.Contains(clockCalls, word) }) {
		return nil
	}
	return kube.Sleep(ctx, time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
}

// markRandom replaces what differs from a second rendering.
func markRandom(objects, again []Object) {
	for i := 0; i < len(objects) && len(objects) == len(again); i++ {
		one, other := unstructured.Unstructured{Object: objects[i].Content}, unstructured.Unstructured{Object: again[i].Content}
		name, otherName := one.GetName(), other.GetName()
		if steadied(one.Object, other.Object); name != otherName {
			one.SetName(steadyName(name, otherName))
		}
	}
}

// steadyName keeps the words that both names begin with, and is a valid name.
func steadyName(name, other string) string {
	words, others, same := strings.Split(name, "-"), strings.Split(other, "-"), 0
	for same < min(len(words), len(others))-1 && words[same] == others[same] {
		same++
	}
	return strings.Join(append(words[:same], "random"), "-")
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
