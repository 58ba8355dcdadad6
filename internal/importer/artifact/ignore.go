package artifact

import (
	"path"
	"slices"
	"strings"
)

// excludedByDefault is what Flux leaves out of a source that has no rules of its own.
var excludedByDefault = strings.Join(strings.Fields(`*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip
	.github/ .circleci/ .travis.yml .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml codeship-steps.yml
	.goreleaser.yml .sops.yaml .flux.yaml`), "\n")

// rule is a line in the format of .gitignore.
type rule struct {
	// dir is the directory of the rule's file.
	dir               string
	pattern           string
	includes, dirOnly bool
}

func parseRules(dir, text string) []rule {
	var rules []rule
	for line := range strings.Lines(text) {
		if line = strings.TrimRight(line, " \r\n"); line == "" || line[0] == '#' {
			continue
		}
		r := rule{dir: dir}
		line, r.includes = strings.CutPrefix(line, "!")
		line, r.dirOnly = strings.CutSuffix(line, "/")
		if !strings.Contains(line, "/") {
			line = "**/" + line
		}
		r.pattern = strings.TrimPrefix(line, "/")
		rules = append(rules, r)
	}
	return rules
}

// ignored lets the last rule decide that matches the file or a directory above it. So, unlike in Git,
// a file can be included below a directory that is excluded.
func ignored(rules []rule, file string) bool {
	for _, r := range slices.Backward(rules) {
		name, below := strings.CutPrefix(file, r.dir+"/")
		if !below && r.dir != "." {
			continue
		}
		if r.dirOnly {
			name = path.Dir(name)
		}
		if matchesOrLiesUnder(r.pattern, name) {
			return !r.includes
		}
	}
	return false
}

func matchesOrLiesUnder(pattern, name string) bool {
	return name != "." && matches(pattern+"/**", name)
}

// matches is path.Match where a part ** stands for any number of parts.
func matches(pattern, name string) bool {
	parts := strings.Split(name, "/")
	// reached[i] says that the pattern so far can have used up i parts.
	reached := make([]bool, len(parts)+1)
	reached[0] = true
	for step := range strings.SplitSeq(pattern, "/") {
		next := make([]bool, len(reached))
		for i := range next {
			if step == "**" {
				next[i] = reached[i] || i > 0 && next[i-1]
			} else if i > 0 && reached[i-1] {
				next[i], _ = path.Match(step, parts[i-1]) // A bad pattern matches nothing.
			}
		}
		reached = next
	}
	return reached[len(parts)]
}
