package stackfile

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
)

// Overrides are the arguments of deploy's flags of these names. Each starts with
// "RELEASE:", a release's name or its NAMESPACE/NAME. They follow all other
// values, in Helm's precedence, and their paths are relative to the working directory.
type Overrides struct {
	Values    []string
	Set       []string
	SetString []string
	SetFile   []string
}

type override struct {
	flag, release, argument string
}

var releasePrefix = regexp.MustCompile(`(?s)^([\w./-]+):(.+)$`)

func (l *loader) parseOverrides() {
	parse := func(flag, form string, arguments []string) {
		for i, argument := range arguments {
			if m := releasePrefix.FindStringSubmatch(argument); m != nil && !strings.HasPrefix(m[2], "//") {
				l.overrides = append(l.overrides, override{flag, m[1], m[2]})
			} else {
				l.report(fmt.Sprintf("%s #%d", flag, i+1), 0, "does not say which release it is for: write RELEASE:"+form)
			}
		}
	}
	parse("--values", "FILE", l.Overrides.Values)
	parse("--set", "KEY=VALUE", l.Overrides.Set)
	parse("--set-string", "KEY=VALUE", l.Overrides.SetString)
	parse("--set-file", "KEY=FILE", l.Overrides.SetFile)
}

// matchOverrides returns the overrides by the number of their release.
func (l *loader) matchOverrides(known *index) map[int][]override {
	matched := map[int][]override{}
	for _, o := range l.overrides {
		if i, problem := l.find(known, o.release); problem != nil {
			l.report(o.flag, 0, problem.Error())
		} else {
			matched[i] = append(matched[i], o)
		}
	}
	return matched
}

// idleOverrides names the flags that no selected release has taken.
func (l *loader) idleOverrides() (warnings []string) {
	for _, o := range l.overrides {
		if !slices.Contains(l.usedOverrides, o) && !l.StructureOnly && !l.ChartsOnly {
			warnings = union(warnings, []string{fmt.Sprintf("%s for %s has no effect: that release is not selected, or its state is not present", o.flag, o.release)})
		}
	}
	return warnings
}

// overrideLayers reads one release's overrides, once for all clusters. It returns nil after a fault.
func (l *loader) overrideLayers(ctx context.Context, helm api.HelmVersion, overrides []override) []api.Values {
	return l.flagLayers.get(fmt.Sprintf("%q", overrides), func() []api.Values {
		l.usedOverrides = append(l.usedOverrides, overrides...)
		flags := values.Flags{Helm: helm, KeepEncrypted: l.Offline}
		lists := map[string]*[]string{"--values": &flags.Files, "--set": &flags.Set, "--set-string": &flags.SetString, "--set-file": &flags.SetFile}
		stdin := l.Stdin
		for _, o := range overrides {
			*lists[o.flag] = append(*lists[o.flag], o.argument)
			if o.flag == "--values" && o.argument == "-" || o.flag == "--set-file" && strings.HasSuffix(o.argument, "=-") {
				if l.Stdin == nil {
					l.report(o.flag, 0, "stdin can be read only once: pass a file")
					return nil
				}
				l.Stdin = nil
			}
		}
		layers, err := flags.Layers(ctx, stdin)
		l.reportValues("release "+overrides[0].release+": ", err)
		return layers
	})
}
