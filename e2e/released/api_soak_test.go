//go:build soak

package released_test

import (
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

func exported(t *testing.T, checkout string) *apidiff.Module {
	t.Helper()
	config := &packages.Config{Dir: checkout, Mode: packages.NeedName | packages.NeedTypes}
	loaded, err := packages.Load(config, "./api", "./starter", "./worker", "./workflows", "./activities")
	if err != nil || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("load %s: %v", checkout, err)
	}
	var all []*types.Package
	for _, p := range loaded {
		all = append(all, p.Types)
	}
	return &apidiff.Module{Path: "github.com/helmflow/helmflow", Packages: all}
}

func TestSoakTheExportedAPIOnlyGrows(t *testing.T) {
	source := filepath.Join(testtool.Path(t, newest.program), "..", "..", "sources", newest.program)
	for _, change := range apidiff.ModuleChanges(exported(t, source), exported(t, harness.Root())).Changes {
		// That field's type is internal, so no other program can have set it.
		if !change.Compatible && !strings.HasPrefix(change.Message, "./activities.Config.Local: changed") {
			t.Error(change.Message)
		}
	}
}
