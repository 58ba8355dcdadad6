package values

import "github.com/helmflow/helmflow/api"

// Cache parses each distinct YAML text once, however many releases share it.
// Its zero value is ready, and it is not safe for concurrent use.
type Cache struct{ parsed map[string]parsedText }

type parsedText struct {
	values map[string]any
	err    error
}

// Merge is the package's Merge. The result shares nothing with the cache.
func (c *Cache) Merge(layers []api.Values) (map[string]any, error) {
	return merge(layers, func(data []byte) (map[string]any, error) {
		parsed, err := c.parse(data)
		return clone(parsed).(map[string]any), err
	})
}

// Check returns what Merge and then Missing would, without the cost of copying
// large layers: it merges only the top-level keys that some path leads into.
func (c *Cache) Check(layers []api.Values, required []string) (missing []string, err error) {
	keys := map[string]any{}
	for _, path := range required {
		keys[unescape(pathStep.FindString(path))] = nil
	}
	for _, layer := range layers {
		if layer.Format == api.FormatYAML && layer.TargetPath == "" {
			continue
		}
		// A layer that fails alone fails below too, where its error is returned.
		alone, _ := Merge([]api.Values{layer})
		for key := range alone {
			keys[key] = nil
		}
	}
	merged, err := merge(layers, func(data []byte) (map[string]any, error) {
		parsed, err := c.parse(data)
		part := map[string]any{}
		for key := range keys {
			if value, ok := parsed[key]; ok {
				part[key] = clone(value)
			}
		}
		return part, err
	})
	if err != nil {
		return nil, err
	}
	return Missing(merged, required), nil
}

func (c *Cache) parse(data []byte) (map[string]any, error) {
	text, ok := c.parsed[string(data)]
	if !ok {
		text.values, text.err = parseYAML(data)
		if c.parsed == nil {
			c.parsed = map[string]parsedText{}
		}
		c.parsed[string(data)] = text
	}
	return text.values, text.err
}
