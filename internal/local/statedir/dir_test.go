package statedir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func dirWith(t *testing.T, files map[string]string) string {
	path := t.TempDir()
	check(t, os.Chmod(path, 0o755))
	for name, content := range files {
		check(t, os.WriteFile(filepath.Join(path, name), []byte(content), 0o600))
	}
	return path
}

func snapshot(t *testing.T, path string) (text string) {
	check(t, filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		info := must(entry.Info())(t)
		text += fmt.Sprintln(name, info.Mode(), info.Size(), info.ModTime())
		return err
	}))
	return text
}

func TestWhatIsNotOursToUseIsRefusedUntouched(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"a newer helmflow": {formatFile: "2\n"},
		"no known format":  {formatFile: "one"},
		"not helmflow's":   {"key": "someone's own file"},
	} {
		path := dirWith(t, files)
		before := snapshot(t, path)
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want %q", err, want)
		}
		if after := snapshot(t, path); after != before {
			t.Errorf("%s: was\n%sis\n%s", want, before, after)
		}
	}
}

func TestAHalfCreatedDirectoryIsCompletedAndMadePrivate(t *testing.T) {
	for _, files := range []map[string]string{
		{},
		{".DS_Store": "x"},
		{lockFile: ""},
		{lockFile: "", formatFile + ".new": "1"},
		{lockFile: "", formatFile: "\x00\x00", keyFile: "", tlsFile: ""},
		{formatFile: "1\r\n", keyFile: "short", tlsFile: "-----BEGIN"},
	} {
		path := dirWith(t, files)
		first, second := must(Open(path))(t), must(Open(path))(t)
		if len(first.Key()) != keySize || !bytes.Equal(first.Key(), second.Key()) || first.Realm() != second.Realm() {
			t.Errorf("%q: keys %x and %x", files, first.Key(), second.Key())
		}
		if !must(first.tlsConfig())(t).RootCAs.Equal(must(second.tlsConfig())(t).RootCAs) {
			t.Errorf("%q: the certificate has changed", files)
		}
		if mode := must(os.Stat(path))(t).Mode().Perm(); mode != 0o700 || !must(first.readFormat())(t) {
			t.Errorf("%q: mode %s, or no format", files, mode)
		}
	}
}

func TestCommandsThatStartAtOnceAgreeAndStayAlive(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "state")
	sessions := make([]*Session, 16)
	errs := make([]error, len(sessions))
	var commands sync.WaitGroup
	for i := range sessions {
		commands.Go(func() {
			var d *Dir
			if d, errs[i] = Open(path); errs[i] == nil {
				sessions[i], errs[i] = d.NewSession()
				d.forget(d.deadSessions())
			}
		})
	}
	commands.Wait()
	check(t, errors.Join(errs...))
	for _, s := range sessions {
		if first := sessions[0].dir; !bytes.Equal(s.dir.Key(), first.Key()) || !first.Alive(s.Queue()) {
			t.Errorf("session %s has another key, or is dead", s.ID)
		}
		must(os.Stat(s.Path()))(t)
		check(t, s.Close())
	}
}

func TestACopyHasAnotherRealmButALinkDoesNot(t *testing.T) {
	d := must(Open(t.TempDir()))(t)
	copied, link := filepath.Join(t.TempDir(), "copy"), filepath.Join(t.TempDir(), "link")
	check(t, os.CopyFS(copied, os.DirFS(d.Path())))
	check(t, os.Symlink(d.Path(), link))
	if must(Open(copied))(t).Realm() == d.Realm() || must(Open(link))(t).Realm() != d.Realm() {
		t.Error("the realm does not follow the real path")
	}
}

func TestClustersThatShareAContextNameGetDifferentLastingIDs(t *testing.T) {
	path := t.TempDir()
	id := func(name, server string) string { return must(Open(path))(t).ClusterID(name, server) }
	first, second, third := id("a/b", "https://one"), id("a/b", "https://two"), id("a/b", "https://three")
	if first != "a/b" || !strings.HasPrefix(second, "a/b-") || second == third || id("c", "https://two") != "c" {
		t.Errorf("got %s, %s and %s", first, second, third)
	}
	if id("a/b", "https://two") != second || id("a/b", "https://one") != first {
		t.Error("the IDs have changed")
	}
}

func TestOnlyALocalQueueWithoutALiveSessionIsDead(t *testing.T) {
	d := must(Open(t.TempDir()))(t)
	closed, killed := must(d.NewSession())(t), must(d.NewSession())(t)
	unreferenced := must(d.NewSession())(t).Queue()
	check(t, os.WriteFile(filepath.Join(killed.Path(), "secret"), nil, 0o600))
	check(t, errors.Join(closed.Close(), closed.Close(), killed.life.Unlock()))
	for range 3 {
		runtime.GC()
	}
	for queue, want := range map[string]bool{
		unreferenced: true, "production": true,
		closed.Queue(): false, killed.Queue(): false, "local/aaaaaaaaaaaa": false, "local/../host": false,
	} {
		if d.Alive(queue) != want {
			t.Errorf("Alive(%q) is not %t", queue, want)
		}
	}
	check(t, must(d.NewSession())(t).Close())
	for _, s := range []*Session{closed, killed} {
		if _, err := os.Stat(s.Path()); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a dead session's folder: %v", err)
		}
	}
}

func TestDefaultFollowsXDG(t *testing.T) {
	t.Setenv("HOME", "/home/user")
	for xdg, want := range map[string]string{
		"/state": "/state/helmflow", "": "/home/user/.local/state/helmflow", "relative": "/home/user/.local/state/helmflow",
	} {
		t.Setenv("XDG_STATE_HOME", xdg)
		if got := must(Default())(t); got != want {
			t.Errorf("with %q: %s", xdg, got)
		}
	}
}

func TestEachHostTriesTheLastPortsAndAFailedOneFreesTheLock(t *testing.T) {
	d := must(Open(t.TempDir()))(t)
	broken := errors.New("broken")
	attempt := func(uiPort int) (frontend, ui net.Addr) {
		_, err := d.Connect(t.Context(), ConnectOptions{UIPort: uiPort, Server: func(config ServerConfig) (Host, error) {
			frontend, ui = config.Frontend.Addr(), config.UI.Addr()
			return nil, broken
		}})
		if !errors.Is(err, broken) {
			t.Fatalf("got %v", err)
		}
		return frontend, ui
	}
	if first, second := fmt.Sprint(attempt(0)), fmt.Sprint(attempt(0)); first != second {
		t.Errorf("listened on %s, then on %s", first, second)
	}
	taken := must(listen(0))(t)
	if _, ui := attempt(portOf(taken)); ui.String() == taken.Addr().String() {
		t.Errorf("the Web UI shares %s", ui)
	}
	check(t, taken.Close())
	if _, ui := attempt(portOf(taken)); ui.String() != taken.Addr().String() {
		t.Errorf("the Web UI is on %s, not on %s", ui, taken.Addr())
	}
}
