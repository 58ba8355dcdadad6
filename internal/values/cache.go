package values

import "github.com/helmflow/helmflow/api"

// Cache parses each distinct YAML text once, however many releases share it.
// Its zero value is ready, and it is not safe for concurrent use.
type Cache struct{ parsed map[reading]parsedText }

type reading struct {
	helm api.HelmVersion
	text string
}

type parsedText struct {
	values map[string]any
	err    error
}

// Merge is the package's Merge. The result shares nothing with the cache.
func (c *Cache) Merge(helm api.HelmVersion, layers []api.Values) (map[string]any, error) {
	return merge(helm, layers, func(helm api.HelmVersion, data []byte) (map[string]any, error) {
		parsed, err := c.parse(helm, data)
		return clone(parsed).(map[string]any), err
	})
}

// Check returns what Merge and then Missing would, without the cost of copying
// large layers: it merges only the top-level keys that some path leads into.
func (c *Cache) Check(helm api.HelmVersion, layers []api.Values, required []string) (missing []string, err error) {
	keys := map[string]any{}
	for _, path := range required {
		keys[unescape(pathStep.FindString(path))] = nil
	}
	for _, layer := range layers {
		if layer.Format == api.FormatYAML && layer.TargetPath == "" {
			continue
		}
		// A layer that fails alone fails below too, where its error is returned.
		alone, _ := Merge(helm, []api.Values{layer})
		for key := range alone {
			keys[key] = nil
		}
	}
	merged, err := merge(helm, layers, func(helm api.HelmVersion, data []byte) (map[string]any, error) {
		parsed, err := c.parse(helm, data)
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

func (c *Cache) parse(helm api.HelmVersion, data []byte) (map[string]any, error) {
	key := reading{helm, string(data)}
	text, ok := c.parsed[key]
	if !ok {
		text.values, text.err = parseYAML(helm, data)
		if c.parsed == nil {
			c.parsed = map[reading]parsedText{}
		}
		c.parsed[key] = text
	}
	return text.values, text.err
}
