package values_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testtool"
	"github.com/helmflow/helmflow/internal/values"
)

func TestValuesComeFromURLsAndStdinWithoutShowingCredentials(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" || r.URL.Path != "/v.yaml" {
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, "a: url\nb: url\n")
	}))
	defer server.Close()
	base := strings.Replace(server.URL, "://", "://me:hunter2@", 1)
	layers, err := values.Flags{Files: []string{base + "/v.yaml?token=hunter2", "-"}}.Layers(t.Context(), strings.NewReader("b: stdin"))
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := values.Merge(api.Helm3, layers); !reflect.DeepEqual(got, map[string]any{"a": "url", "b": "stdin"}) || layers[0].Name != server.URL+"/v.yaml" {
		t.Errorf("got %v from %s", got, layers[0].Name)
	}
	_, err = values.Flags{Files: []string{base + "/gone?token=hunter2"}}.Layers(t.Context(), nil)
	if want := server.URL + "/gone: the server answered 404 Not Found"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestSOPSFilesAreDecryptedAndSensitive(t *testing.T) {
	sops, dir := testtool.Path(t, "sops"), t.TempDir()
	key, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("HOME", dir)
	here := t.TempDir()
	write(t, here, ".sops.yaml", "stores: [no sops reads this]")
	t.Chdir(here)
	for name, plain := range map[string]string{"v.yaml": "password: hunter2\n", "v.json": `{"password": "hunter2"}`} {
		encrypted, err := exec.CommandContext(t.Context(), sops, "--config", os.DevNull, "--encrypt", "--age", key.Recipient().String(), write(t, dir, name, plain)).Output()
		if err != nil {
			t.Fatal(err)
		}
		path := write(t, dir, "saved on windows.txt", "\ufeff"+strings.ReplaceAll(string(encrypted), "\n", "\r\n"))
		for _, step := range []struct{ path, key, want string }{{dir, "", "no sops on the PATH"}, {filepath.Dir(sops), "", "Failed to get the data key"}} {
			t.Setenv("PATH", step.path)
			t.Setenv("SOPS_AGE_KEY", step.key)
			if _, err := values.ReadFile(t.Context(), path); err == nil || !strings.Contains(err.Error(), step.want) {
				t.Errorf("%s: got %v, want %q", name, err, step.want)
			}
		}
		t.Setenv("SOPS_AGE_KEY", key.String())
		layer, err := values.ReadFile(t.Context(), path)
		got, _ := values.Merge(api.Helm3, []api.Values{layer})
		if err != nil || !layer.Sensitive || !reflect.DeepEqual(got, map[string]any{"password": "hunter2"}) {
			t.Errorf("%s: got %v, sensitive %t, %v", name, got, layer.Sensitive, err)
		}
	}
}

func TestAChartsOwnSopsKeyIsNoSOPSFile(t *testing.T) {
	layer, err := values.ReadFile(t.Context(), write(t, t.TempDir(), "v.yaml", "sops: {version: 3, example: 'ENC[x]'}\n"))
	if err != nil || layer.Sensitive {
		t.Errorf("sensitive %t, %v", layer.Sensitive, err)
	}
}
