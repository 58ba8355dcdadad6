package stackfile

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	helmyaml "sigs.k8s.io/yaml"
)

var update = flag.Bool("update", false, "write docs/helmflow.schema.json")

const (
	schemaPath    = "../../docs/helmflow.schema.json"
	referencePath = "../../docs/stack-file.md"
)

// headings names the section of the reference whose table describes each struct.
var headings = map[string]string{
	"stack": "Top level", "release": "Releases", "requirement": "requires", "settings": "Releases", "valuesFrom": "valuesFrom", "patch": "patches", "target": "target",
	"image": "images", "health": "health", "drift": "drift", "driftIgnore": "drift.ignore", "repository": "Repositories",
	"auth": "Repositories", "environment": "Environments", "cluster": "clusters", "approval": "approval",
	"rollout": "rollout", "soak": "soak", "check": "Checks", "prometheus": "prometheus", "http": "http",
	"windows": "windows", "period": "period", "notify": "Notifications", "slack": "slack", "webhook": "webhook", "github": "github and gitlab", "gitlab": "github and gitlab",
}

type schema = map[string]any

// schemaWriter takes the shapes from the parser's types and the words from the reference.
type schemaWriter struct {
	t *testing.T
	// meanings are by "HEADING/FIELD"; used are those that some type has.
	meanings    map[string]string
	used        map[string]bool
	definitions schema
}

func reference(t testing.TB) string {
	text, err := os.ReadFile(referencePath)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func documentedExample(t testing.TB) string {
	_, rest, _ := strings.Cut(reference(t), "```yaml\n")
	example, _, _ := strings.Cut(rest, "```")
	return example
}

func meanings(t *testing.T) map[string]string {
	found, heading := map[string]string{}, ""
	for line := range strings.Lines(reference(t)) {
		if cells := strings.Split(line, "|"); strings.HasPrefix(line, "| `") {
			for name := range strings.SplitSeq(cells[1], ",") {
				found[heading+"/"+strings.Trim(name, " `")] = strings.TrimSpace(cells[len(cells)-2])
			}
		} else if strings.HasPrefix(line, "##") {
			heading = strings.Trim(line, "# \n")
		}
	}
	return found
}

func (w schemaWriter) of(t reflect.Type) schema {
	special := map[reflect.Type]schema{
		reflect.TypeFor[duration]():      {"type": []string{"string", "number"}, "exclusiveMinimum": 0, "pattern": `^([0-9.]+(ns|us|µs|ms|s|m|h)?)+$`},
		reflect.TypeFor[archiveText]():   {"type": "string", "contentEncoding": "base64"},
		reflect.TypeFor[valuesSpec]():    {"type": []string{"string", "object"}},
		reflect.TypeFor[variablesSpec](): {"type": "object", "additionalProperties": schema{"type": []string{"string", "number", "boolean", "null"}}},
		reflect.TypeFor[wave]():          {"type": "integer", "minimum": 1},
		reflect.TypeFor[helmVersion]():   {"enum": []any{3, 4, "3", "4"}},
		reflect.TypeFor[serverSide]():    {"enum": []any{true, false, "true", "false", "auto"}},
	}
	switch {
	case special[t] != nil:
		return special[t]
	case choices[t] != nil:
		return schema{"enum": choices[t]}
	case strings.HasPrefix(t.Name(), "field["):
		return w.of(t.Field(0).Type)
	case t.Kind() == reflect.Struct:
		name := strings.TrimSuffix(t.Name(), "Spec")
		w.definitions[name] = w.object(t, headings[name])
		return schema{"$ref": "#/definitions/" + name}
	case t.Kind() == reflect.Slice:
		return schema{"type": "array", "items": w.of(t.Elem())}
	case t.Kind() == reflect.Map:
		return schema{"type": "object", "additionalProperties": w.of(t.Elem())}
	case t.Kind() == reflect.Bool:
		return schema{"type": "boolean"}
	case t.Kind() == reflect.Int:
		return schema{"type": "integer", "minimum": 0}
	}
	return schema{"type": []string{"string", "number", "boolean"}} // The parser takes any scalar as its text.
}

func (w schemaWriter) object(t reflect.Type, heading string) schema {
	properties := schema{}
	object := schema{"type": "object", "properties": properties, "additionalProperties": false}
	var required []string
	for _, m := range membersOf(t) {
		property, key := w.of(t.FieldByIndex(m.index).Type), heading+"/"+m.name
		if kind := property["type"]; m.name != "apiVersion" && (kind == "boolean" || kind == "integer" || property["enum"] != nil || property["pattern"] != nil) {
			property = schema{"anyOf": []schema{property, {"type": "string", "pattern": `\$\((vars|helmflow)\.`}}}
		}
		if w.used[key] = true; w.meanings[key] == "" {
			w.t.Errorf("the reference does not describe %s", key)
		}
		property["description"], properties[m.name] = w.meanings[key], property
		if m.required {
			required = append(required, m.name)
			object["required"] = required
		}
	}
	return object
}

func TestTheSchemaAndTheReferenceFollowTheParser(t *testing.T) {
	w := schemaWriter{t, meanings(t), map[string]bool{}, schema{}}
	root := w.object(reflect.TypeFor[stackSpec](), headings["stack"])
	maps.Copy(root, schema{"$schema": "http://json-schema.org/draft-07/schema#", "title": "helmflow stack file",
		"patternProperties": schema{"^x-": true}, "definitions": w.definitions})
	equal(t, "documented fields", slices.Sorted(maps.Keys(w.meanings)), slices.Sorted(maps.Keys(w.used)))
	want, err := json.MarshalIndent(root, "", "  ")
	if want = append(want, '\n'); err == nil && *update {
		err = os.WriteFile(schemaPath, want, 0o600)
	}
	if got, _ := os.ReadFile(schemaPath); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the schema is out of date (%v): run go test ./internal/stackfile -run Schema -update", err)
	}
}

func TestTheDocumentedExampleLoadsAndFitsTheSchema(t *testing.T) {
	compiled, err := jsonschema.NewCompiler().Compile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	example := documentedExample(t)
	for change, valid := range map[string]bool{"test: true": true, "tset: true": false, "test: [a]": false, "crds: never": false, "staleAfter: 0": false, "version: 1.10": true,
		"helmVersion: 3": true, "helmVersion: 4.2": false, "serverSideApply: auto": true, "serverSideApply: true": true, "serverSideApply: enabled": false} {
		text := strings.Replace(example, "test: true", change, 1)
		files{"helmflow.yaml": text, "charts/api/Chart.yaml": "", "values/api.yaml": "", "values/prod.yaml": "# none", "k8s/issuers/a.yaml": configMap("a")}.enter(t)
		var document any
		if err := helmyaml.Unmarshal([]byte(text), &document); err != nil {
			t.Fatal(err)
		}
		_, loadErr := Load(t.Context(), Options{Environment: "production", Offline: true})
		if schemaErr := compiled.Validate(document); (schemaErr == nil) != valid || (loadErr == nil) != valid {
			t.Errorf("with %s the schema says %v and the parser %v", change, schemaErr, loadErr)
		}
	}
}
