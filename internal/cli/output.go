package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
)

const (
	formatText     = "text"
	formatJSON     = "json"
	formatYAML     = "yaml"
	formatMarkdown = "markdown"
)

// choice is a flag with a fixed set of values.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	if value == "table" && slices.Contains(c.allowed, formatText) {
		value = formatText // Helm's name for it.
	}
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("use one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

func (c *choice) add(cmd *cobra.Command, name, short, usage string, allowed ...string) {
	c.allowed = allowed
	cmd.Flags().VarP(c, name, short, usage+": "+strings.Join(allowed, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
}

func (c *choice) addOutput(cmd *cobra.Command, more ...string) {
	c.value = formatText
	c.add(cmd, "output", "o", "format of the result", append([]string{formatText, formatJSON, formatYAML}, more...)...)
}

// print writes a result as JSON or YAML, or else leaves it to text.
func (a *app) print(format choice, result any, text func() error) error {
	if format.value == formatJSON || format.value == formatYAML {
		return a.encode(format.value, result)
	}
	return text()
}

func (a *app) encode(format string, result any) error {
	if format == formatYAML {
		data, err := yaml.Marshal(result)
		if err == nil {
			err = report.YAML(a.stdout, string(data))
		}
		return err
	}
	encoder := json.NewEncoder(report.JSONWriter(a.stdout))
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// duration is a flag that takes a Go duration or a number of seconds.
type duration struct{ to *api.Duration }

func (d duration) Type() string { return "duration" }

func (d duration) String() string {
	if d.to == nil || *d.to == 0 {
		return ""
	}
	return d.to.String()
}

func (d duration) Set(text string) (err error) {
	if *d.to, err = api.ParseDuration(text); err == nil && *d.to == 0 {
		return fmt.Errorf("%q is no time at all: give a longer one", text)
	}
	return err
}
