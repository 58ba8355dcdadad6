package render

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/helmflow/helmflow/internal/chart/helm"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values"
)

// SchemaUnmet begins the error for values that a schema refuses.
const SchemaUnmet = "the values do not meet the chart's values.schema.json"

const (
	schemaURL          = "file:///values.schema.json"
	schemaFetchTimeout = 15 * time.Second
	maxSchemaBytes     = 16 << 20
	maxViolations      = 20
	maxCompiledSchemas = 16
)

var violationPlace = regexp.MustCompile(`(?s)^at '/(.*?)': `)

func hasSchema(c helm.Outline) bool {
	return c.Schema != nil || slices.ContainsFunc(c.Subcharts, hasSchema)
}

// validate stands in for Helm's validation, whose $ref reads local files and
// whose messages quote values. It loads an input of its own, since working out
// the final values changes the chart.
func validate(r Request) error {
	in, err := load(r)
	if err != nil {
		return fault.Permanentf("%w", err)
	}
	final, err := in.finalValues()
	if err != nil {
		return fault.Permanentf("%w", err)
	}
	found, err := violations(in.chart.Outline(), final, nil)
	if r.StandIns {
		found = slices.DeleteFunc(found, func(violation string) bool {
			at := violationPlace.FindStringSubmatch(violation)
			text, _ := kube.Child(final, strings.Split(at[1], "/")...).(string)
			return strings.HasPrefix(text, values.StandIn)
		})
	}
	if err != nil || len(found) == 0 {
		return err
	}
	slices.Sort(found)
	if found = slices.Compact(found); len(found) > maxViolations {
		found = append(found[:maxViolations], fmt.Sprintf("and %d more", len(found)-maxViolations))
	}
	return fault.Permanentf("%s:\n- %s", redact.Own(SchemaUnmet), strings.Join(found, "\n- "))
}

// finalValues returns the values as templates see them.
func (in *input) finalValues() (map[string]any, error) {
	given, err := in.given()
	if err != nil {
		return nil, err
	}
	return in.chart.Coalesce(given)
}

func violations(c helm.Outline, values map[string]any, path []string) ([]string, error) {
	var found []string
	if c.Schema != nil {
		schema, err := compile(c.Schema)
		if err != nil {
			return nil, redact.Errorf("values.schema.json of chart %s: %w", c.Name, err)
		}
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](schema.Validate(values)); ok {
			found = describe(invalid, path)
		}
	}
	for _, subchart := range c.Subcharts {
		// Coalescing has refused any other type.
		if inner, ok := values[subchart.Name].(map[string]any); ok {
			more, err := violations(subchart, inner, append(slices.Clone(path), subchart.Name))
			if err != nil {
				return nil, err
			}
			found = append(found, more...)
		}
	}
	return found, nil
}

func describe(invalid *jsonschema.ValidationError, path []string) []string {
	var causes []string
	for _, cause := range invalid.Causes {
		causes = append(causes, describe(cause, path)...)
	}
	at := fmt.Sprintf("at '/%s': ", strings.Join(slices.Concat(path, invalid.InstanceLocation), "/"))
	switch invalid.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		if len(causes) > 0 {
			return causes
		}
	}
	if len(causes) > 0 {
		return []string{at + rule(invalid.ErrorKind) + " (" + strings.Join(causes, "; ") + ")"}
	}
	return []string{at + rule(invalid.ErrorKind)}
}

// rule uses the library's wording only where that is known to hold no value.
func rule(broken jsonschema.ErrorKind) string {
	switch k := broken.(type) {
	case *kind.Type, *kind.Enum, *kind.Const, *kind.Required, *kind.AdditionalProperties, *kind.FalseSchema,
		*kind.Dependency, *kind.DependentRequired, *kind.AnyOf, *kind.OneOf, *kind.Not, *kind.UniqueItems,
		*kind.MinItems, *kind.MaxItems, *kind.MinProperties, *kind.MaxProperties, *kind.PropertyNames, *kind.RefCycle:
		return broken.LocalizedString(message.NewPrinter(language.English))
	case *kind.Pattern:
		return fmt.Sprintf("must match pattern '%s'", k.Want)
	case *kind.Format:
		return "must have format " + k.Want
	case *kind.MinLength:
		return fmt.Sprintf("minLength is %d", k.Want)
	case *kind.MaxLength:
		return fmt.Sprintf("maxLength is %d", k.Want)
	case *kind.Minimum:
		return "minimum is " + decimal(k.Want.Float64())
	case *kind.Maximum:
		return "maximum is " + decimal(k.Want.Float64())
	case *kind.ExclusiveMinimum:
		return "exclusiveMinimum is " + decimal(k.Want.Float64())
	case *kind.ExclusiveMaximum:
		return "exclusiveMaximum is " + decimal(k.Want.Float64())
	case *kind.MultipleOf:
		return "must be a multiple of " + decimal(k.Want.Float64())
	}
	return fmt.Sprintf("breaks the rule '%s'", strings.Join(broken.KeywordPath(), "/"))
}

func decimal(number float64, _ bool) string { return fmt.Sprintf("%.15g", number) }

// compiled holds schemas that refer to nothing remote, by their text. A child
// renders one release at a time.
var compiled = map[string]*jsonschema.Schema{}

func compile(source []byte) (*jsonschema.Schema, error) {
	if schema, ok := compiled[string(source)]; ok {
		return schema, nil
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(source))
	if err != nil {
		return nil, fault.Permanentf("%w", err)
	}
	var refs refLoader
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(&refs)
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, fault.Permanentf("%w", err)
	}
	schema, err := compiler.Compile(schemaURL)
	switch {
	case err != nil && refs.err != nil:
		return nil, refs.err
	case err != nil:
		return nil, fault.Permanentf("%s", pack.Redact(err.Error()))
	case !refs.fetched:
		if len(compiled) >= maxCompiledSchemas {
			clear(compiled)
		}
		compiled[string(source)] = schema
	}
	return schema, nil
}

// refLoader keeps its error, which the compiler would strip of its treatment.
type refLoader struct {
	fetched bool
	err     error
}

func (l *refLoader) Load(url string) (any, error) {
	var document any
	var err error
	switch scheme, _, _ := strings.Cut(url, ":"); scheme {
	case "urn":
		return true, nil // Helm lets any value pass a URN.
	case "http", "https":
		l.fetched = true
		document, err = fetchSchema(url)
	default:
		err = fault.Permanentf("a schema may refer to itself and to http(s) URLs, and not to files")
	}
	if err != nil {
		l.err = redact.Errorf("$ref %s: %w", pack.Redact(url), err)
	}
	return document, err
}

func fetchSchema(url string) (any, error) {
	response, err := (&http.Client{Timeout: schemaFetchTimeout}).Get(url)
	if err != nil {
		return nil, fault.Transientf(fault.CauseRepository, "%s", pack.Redact(err.Error()))
	}
	defer func() { _ = response.Body.Close() }()
	switch code := response.StatusCode; {
	case code == http.StatusTooManyRequests, code == http.StatusRequestTimeout, code >= http.StatusInternalServerError:
		return nil, fault.Transientf(fault.CauseRepository, "the server answers %d %s", code, http.StatusText(code))
	case code != http.StatusOK:
		return nil, fault.Permanentf("the server answers %d %s", code, http.StatusText(code))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxSchemaBytes))
	if err != nil {
		return nil, fault.Transientf(fault.CauseRepository, "%w", err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err != nil {
		return nil, fault.Permanentf("it is not a JSON document of at most %d MiB", maxSchemaBytes>>20)
	}
	return document, nil
}
