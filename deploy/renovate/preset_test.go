// Package renovate_test is a module of its own, so that helmflow does not depend on a JSONata engine.
package renovate_test

import (
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	jsonata "github.com/blues/jsonata-go"
	"go.yaml.in/yaml/v3"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// setting returns the first string of one of the preset's lists.
func setting(t *testing.T, name string) (value string) {
	t.Helper()
	preset, err := os.ReadFile("helmflow.json5")
	check(t, err)
	match := regexp.MustCompile(name + `: \[\s*("[^"]*")`).FindStringSubmatch(strings.ReplaceAll(string(preset), "\\\n", ""))
	if match == nil {
		t.Fatalf("the preset has no %s", name)
	}
	check(t, json.Unmarshal([]byte(match[1]), &value))
	return value
}

func TestThePresetFindsEachVersionThatItCanUpdate(t *testing.T) {
	query, err := jsonata.Compile(setting(t, "matchStrings"))
	check(t, err)
	for file, want := range map[string][]string{
		"helmflow.yaml": {
			"helm https://charts.example.com block 1.0.0",
			"helm https://charts.example.com flow 1.0.0",
			"helm https://charts.example.com/stable alias 1.x",
			"docker registry.example.com/charts/oci 1.0.0",
			"docker registry.example.com:5000/charts/team/oci-alias ^1.0.0",
			"docker registry.example.com/charts/oci-repo 1.0.0",
			"docker registry.example.com/charts/oci-tag 1.0.0",
			"helm https://charts.example.com/stable alias 1.1.0",
			"docker registry.example.com/charts/oci 1.2.0",
		},
		"helmflow-defaults.yaml": {"helm https://charts.example.com inherits 1.0.0"},
		"helmflow-local.yaml":    nil,
	} {
		text, err := os.ReadFile("testdata/" + file)
		check(t, err)
		var stack any
		check(t, yaml.Unmarshal(text, &stack))
		result, err := query.Eval(stack)
		if !errors.Is(err, jsonata.ErrUndefined) {
			check(t, err)
		}
		found, isList := result.([]any)
		if !isList && result != nil {
			found = []any{result}
		}
		var got []string
		for _, dependency := range found {
			var fields []string
			for _, name := range []string{"datasource", "registryUrl", "depName", "currentValue"} {
				if field, ok := dependency.(map[string]any)[name].(string); ok {
					fields = append(fields, field)
				}
			}
			got = append(got, strings.Join(fields, " "))
		}
		if !slices.Equal(got, want) {
			t.Errorf("in %s it finds\n%s\nwant\n%s", file, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}

func TestThePresetReadsOnlyStackFiles(t *testing.T) {
	pattern := regexp.MustCompile(strings.Trim(setting(t, "managerFilePatterns"), "/"))
	for path, want := range map[string]bool{
		"helmflow.yaml": true, "teams/shop/helmflow.yml": true, "helmflow-data.yaml": true, "helmflow.lock": false, "helmflow/values.yaml": false,
	} {
		if pattern.MatchString(path) != want {
			t.Errorf("for %s, want %t", path, want)
		}
	}
}
