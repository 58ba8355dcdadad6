package harness

import (
	"flag"
	"fmt"
	"slices"
	"testing"
)

// Mode is a way to render and to apply.
type Mode struct {
	Name string
	// Fields choose it in a stack, in YAML's flow style, and Flags for "helmflow upgrade".
	Fields string
	Flags  []string
	// Renders is the Helm CLI that renders alike, and Applies the one that applies alike.
	Renders, Applies string
}

// The modes. Helm 3 cannot apply server-side, so that mode has an oracle for each half.
var (
	Helm3           = Mode{Name: "helm3", Renders: "helm3", Applies: "helm3"}
	Helm3ServerSide = Mode{"helm3-server-side", "serverSideApply: true", []string{"--server-side=true"}, "helm3", "helm4"}
	Helm4           = Mode{"helm4", "helmVersion: 4", []string{"--helm-version=4"}, "helm4", "helm4"}

	modes = []Mode{Helm3, Helm3ServerSide, Helm4}
	// chosen is what -mode names.
	chosen []Mode
)

// ServerSide reports whether a fresh release is applied server-side.
func (m Mode) ServerSide() bool { return m.Applies == "helm4" }

// And returns a release's fields, with those of the mode.
func (m Mode) And(fields string) string {
	if m.Fields == "" || fields == "" {
		return m.Fields + fields
	}
	return m.Fields + ", " + fields
}

// AddModeFlag gives a package's tests the flag -mode.
func AddModeFlag() {
	flag.Func("mode", "the only mode to test in: helm3, helm3-server-side or helm4", func(name string) error {
		i := slices.IndexFunc(modes, func(m Mode) bool { return m.Name == name })
		if i < 0 {
			return fmt.Errorf("there is no mode %q", name)
		}
		chosen = modes[i : i+1]
		return nil
	})
}

// Modes returns all modes, or the one that -mode names.
func Modes() []Mode {
	if chosen != nil {
		return chosen
	}
	return modes
}

// OneMode is for a test that runs only once: in Helm3, or in what -mode names.
func OneMode() Mode { return Modes()[0] }

// InEachMode runs a subtest for each of Modes.
func InEachMode(t *testing.T, test func(*testing.T, Mode)) {
	t.Helper()
	for _, mode := range Modes() {
		t.Run(mode.Name, func(t *testing.T) { test(t, mode) })
	}
}
