package testrepo

import (
	"path/filepath"
	"testing"
)

// Home points Helm, Docker and GnuPG at an empty directory for the test, and
// returns it. They then read repositories.yaml, registry.json, config.json
// and pubring.gpg there.
func Home(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("HELM_REPOSITORY_CONFIG", filepath.Join(dir, "repositories.yaml"))
	t.Setenv("HELM_REGISTRY_CONFIG", filepath.Join(dir, "registry.json"))
	t.Setenv("HELM_REPOSITORY_CACHE", filepath.Join(dir, "cache"))
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("GNUPGHOME", dir)
	return dir
}
