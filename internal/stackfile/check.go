package stackfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/expression"
	"github.com/helmflow/helmflow/internal/stackfile/vars"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// count is the number of conditions that hold.
func count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

// checkSettings is no checker, since those are skipped after a fault in any field.
func (l *loader) checkSettings(s *settings) {
	if count(s.Chart.isSet(), s.Manifests.isSet(), s.ChartContent.isSet()) > 1 {
		l.fault(cmp.Or(s.Manifests.at, s.ChartContent.at), "chart, chartContent and manifests exclude each other: keep one")
	}
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		switch label := s.Labels[key]; {
		case key == "name" || key == "namespace":
			l.fault(label.at, "labels: every release has the label %q already: remove it", key)
		case validation.IsQualifiedName(key) != nil || validation.IsValidLabelValue(label.value) != nil:
			l.fault(label.at, `labels: no selector could match %q=%q: use up to 63 letters, digits, "-", "_" and ".", with a letter or a digit at each end`, key, label.value)
		}
	}
}

// checkDraft covers fields that may have come from different places.
func (l *loader) checkDraft(d *draft) {
	if d.ForceReplace.value && api.ServerSide(d.ServerSideApply.value) == api.ServerSideTrue {
		l.fault(d.ForceReplace.at, "forceReplace: release %s has serverSideApply: true (at %s), which cannot replace whole objects: remove one of the two", d.name, d.ServerSideApply.at)
	}
}

const needsVars = "references are replaced only in a stack that has vars: add vars: {}"

func (v valuesFromSpec) check(d decoder) error {
	switch {
	case count(v.Secret != "", v.ConfigMap != "", v.Env != "", v.File != "") != 1:
		return errors.New("name exactly one of secret, configMap, env and file")
	case v.Key != "" && v.Secret == "" && v.ConfigMap == "":
		return errors.New("only a secret or a configMap has a key: remove it, or use targetPath")
	case v.Secret != "" && v.Sensitive.isSet() && !v.Sensitive.value:
		return errors.New("a Secret is always masked: remove sensitive, or keep what may be shown in a ConfigMap")
	case v.Optional && d.scope == nil && vars.Mentioned(v.File):
		return errors.New(needsVars)
	case v.AfterValues && v.TargetPath != "":
		return errors.New("a targetPath always comes after values: remove afterValues")
	case v.Key != "" && validation.IsConfigMapKey(v.Key) != nil:
		return fmt.Errorf(`%q is not a valid key: use letters, digits, "-", "_" and "."`, v.Key)
	}
	return nil
}

func (t targetSpec) check(decoder) error {
	for _, part := range [][2]string{{"group", t.Group}, {"version", t.Version}, {"kind", t.Kind}, {"name", t.Name}, {"namespace", t.Namespace}} {
		if _, err := regexp.Compile(part[1]); err != nil {
			return fmt.Errorf("%s %q is not a regular expression: write .* to match anything", part[0], part[1])
		}
	}
	for _, text := range []string{t.LabelSelector, t.AnnotationSelector} {
		if _, err := labels.Parse(text); err != nil {
			return fmt.Errorf("%q is not a selector: %s", text, selectorHint)
		}
	}
	return nil
}

func (p *patchSpec) check(d decoder) error {
	if (p.Patch == "") == (p.Path == "") {
		return errors.New("give either patch, with the text, or path, with its file")
	}
	if p.Path != "" {
		text, err := d.readText(d.at.path(p.Path))
		if err != nil {
			return fmt.Errorf("cannot read %s: %w", d.at.path(p.Path), err)
		}
		p.Patch = patchText(text)
	}
	roots, err := yamlfile.Documents([]byte(p.Patch))
	if err != nil {
		return fmt.Errorf("in the patch, %w", err)
	}
	for _, root := range roots {
		if problem := checkPatch(root, p.Target.isSet()); problem != nil {
			return problem
		}
	}
	if len(roots) == 0 {
		return errors.New("the patch is empty: remove it")
	}
	return p.fill(d, roots)
}

// errIncomplete is a check's word for references that have no value yet, or whose faults have been reported.
var errIncomplete = errors.New("incomplete")

func (p *patchSpec) fill(d decoder, roots []*yaml.Node) error {
	if d.scope == nil {
		return nil
	}
	file := &source{name: d.at.path(p.Path)}
	if p.Path == "" {
		file = d.at.source
		for _, root := range roots {
			moveTo(root, d.at.line)
		}
	}
	filler := d.filler(file)
	if text := filler.Documents(roots); filler.Incomplete {
		return errIncomplete
	} else if text != nil {
		p.Patch = patchText(text)
	}
	return nil
}

// moveTo gives all of a tree that was parsed from a string the line of the string's field.
func moveTo(n *yaml.Node, line int) {
	n.Line = line
	for _, child := range n.Content {
		moveTo(child, line)
	}
}

func checkPatch(root *yaml.Node, hasTarget bool) error {
	if root.Kind != yaml.SequenceNode {
		return unless(yamlfile.Text(root, "kind") != "" && yamlfile.Text(root, "metadata", "name") != "",
			"a strategic merge patch needs kind and metadata.name (with a target, any name will do)")
	}
	for i, operation := range root.Content {
		known := slices.Contains([]string{"add", "remove", "replace", "move", "copy", "test"}, yamlfile.Text(operation, "op"))
		if !known || !strings.HasPrefix(yamlfile.Text(operation, "path"), "/") && !vars.Mentioned(yamlfile.Text(operation, "path")) {
			return fmt.Errorf("operation %d of the JSON patch needs an op (add, remove, replace, move, copy or test) and a path that starts with /", i+1)
		}
	}
	return unless(hasTarget, "a JSON patch needs a target, such as {kind: Deployment, name: api}")
}

func (i imageSpec) check(decoder) error {
	return unless(i.NewName != "" || i.NewTag != "" || i.Digest != "", "nothing replaces %q: add newName, newTag or digest", i.Name)
}

func (h healthSpec) check(decoder) error {
	if h.Ignore {
		return unless(h.Ready == "" && h.Failed == "", "ignore leaves ready and failed without effect: remove one or the other")
	}
	return unless(h.Ready != "" || h.Failed != "", "add a ready or a failed expression, or ignore: true")
}

func (i driftIgnoreSpec) check(decoder) error {
	return unless(i.Target != targetSpec{} || len(i.Paths) > 0, "an empty entry would ignore everything: add target or paths, or write mode: off")
}

func (a authSpec) check(decoder) error {
	if a.UsernameEnv.isSet() != a.PasswordEnv.isSet() {
		return errors.New("usernameEnv and passwordEnv go together: add the other")
	}
	return unless(count(a.Secret != "", a.UsernameEnv.isSet(), a.TokenEnv.isSet()) <= 1, "secret, usernameEnv and tokenEnv exclude each other: keep one")
}

// condition is CEL over one object.
type condition string

func (c condition) check(d decoder) error {
	return d.conditions.get(string(c), func() error {
		if _, err := expression.Compile(string(c)); err != nil {
			return err
		}
		return nil
	})
}
