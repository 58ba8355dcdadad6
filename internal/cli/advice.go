package cli

import (
	"path/filepath"
	"regexp"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// byContext matches an advised command, up to the context in its protocol.Cluster.Address.
var byContext = regexp.MustCompile(`(helmflow [a-z]+ \S+/\S+)( --kube-context )`)

// advice adds the command's --kubeconfig to the commands that a text advises, as a context's name means nothing without its file.
// That happens only as the text is printed, so that no record, history or notification has a path of this machine.
func (a *app) advice(text string) string {
	if a.kubeconfig == "" {
		return text
	}
	path, err := filepath.Abs(a.kubeconfig)
	if err != nil {
		path = a.kubeconfig
	}
	return byContext.ReplaceAllStringFunc(text, func(command string) string {
		parts := byContext.FindStringSubmatch(command)
		return parts[1] + " --kubeconfig " + protocol.ShellWord(path) + parts[2]
	})
}

// withAdvice returns a copy of a status, with advice applied to its messages.
func (a *app) withAdvice(status api.RunStatus) api.RunStatus {
	if a.kubeconfig == "" {
		return status
	}
	status.Message, status.Clusters, status.Releases = a.advice(status.Message), slices.Clone(status.Clusters), slices.Clone(status.Releases)
	for i, cluster := range status.Clusters {
		status.Clusters[i].Message = a.advice(cluster.Message)
	}
	for i := range status.Releases {
		release := &status.Releases[i]
		release.Message, release.Warnings = a.advice(release.Message), slices.Clone(release.Warnings)
		for j, warning := range release.Warnings {
			release.Warnings[j] = a.advice(warning)
		}
	}
	return status
}
