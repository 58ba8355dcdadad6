package testtemporal

import (
	"testing"

	"go.temporal.io/sdk/client"
)

func TestAWorkflowOutlivesAKilledServer(t *testing.T) {
	s, err := Start(Options{Dir: t.TempDir(), SearchAttributes: true, Security: MutualTLS})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Kill()
	if _, err := s.Client().ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: "kept", TaskQueue: "nobody"}, "any"); err != nil {
		t.Fatal(err)
	}
	if err := s.Restart(); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Client().DescribeWorkflowExecution(t.Context(), "kept", ""); err != nil {
		t.Error(err)
	}
}
