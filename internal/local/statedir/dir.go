// Package statedir keeps the private directory that the commands of local mode
// share: its secrets, the commands' signs of life, and the right to host the
// embedded Temporal server. It does not link that server; see Server.
package statedir

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
)

// The entries of a state directory. The lock file is the first to be created,
// so it tells a half-created directory from a foreign one.
const (
	lockFile     = "helmflow.lock"
	formatFile   = "helmflow.format"
	keyFile      = "key"
	tlsFile      = "tls.pem"
	hostLockFile = "host.lock"
	endpointFile = "endpoint.json"
	cacheDir     = "cache"
	clustersDir  = "clusters"
	sessionsDir  = "sessions"
	serverDir    = "temporal"
)

const keySize = 32

// Dir is an open state directory. It holds no resources and is safe for concurrent use.
type Dir struct {
	path  string
	key   []byte
	realm string
}

// Default returns the state directory of a user who has not chosen one.
func Default() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "helmflow"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no place for the state directory: %w; set HELMFLOW_STATE_DIR", err)
	}
	return filepath.Join(home, ".local", "state", "helmflow"), nil
}

// Open creates the directory or completes a half-created one, and makes it
// private. It refuses, without touching it, a directory that is another
// user's, another program's or a newer helmflow's.
func Open(path string) (*Dir, error) {
	d, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("state directory %s: %w; set HELMFLOW_STATE_DIR to use another", path, err)
	}
	return d, nil
}

func open(path string) (*Dir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	d := &Dir{path: path}
	if err := d.claim(); err != nil {
		return nil, err
	}
	if err := d.locked(d.complete); err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	d.realm = d.hash("realm", host, path)[:16]
	return d, nil
}

// complete creates whatever is missing.
func (d *Dir) complete() error {
	if err := d.markFormat(); err != nil {
		return err
	}
	for _, name := range []string{cacheDir, clustersDir, sessionsDir, serverDir} {
		if err := os.MkdirAll(d.join(name), 0o700); err != nil {
			return err
		}
	}
	key, err := readIfExists(d.join(keyFile))
	if err != nil || len(key) == keySize {
		d.key = key
		return err
	}
	d.key = make([]byte, keySize)
	_, _ = rand.Read(d.key) // It never fails.
	return replaceFile(d.join(keyFile), d.key)
}

// Path is the directory's absolute path.
func (d *Dir) Path() string { return d.path }

// Key is a random secret for keyed hashes. It lasts as long as the directory.
func (d *Dir) Key() []byte { return slices.Clone(d.key) }

// Realm names the commands whose life Alive can judge. It is no secret, and a
// copy of the directory at another path or on another host has another realm.
func (d *Dir) Realm() string { return d.realm }

// CacheDir is a folder for what can be fetched again.
func (d *Dir) CacheDir() string { return d.join(cacheDir) }

// ClusterID names a cluster in workflow IDs. The first server seen under a
// context's name gets that name, and any other gets a suffix as well, because
// many kubeconfigs call different clusters "default".
func (d *Dir) ClusterID(contextName, serverURL string) string {
	file, server := d.join(clustersDir, d.hash("context", contextName)[:32]), d.hash("server", serverURL)
	var first []byte
	err := d.locked(func() (err error) {
		if first, err = readIfExists(file); err != nil || len(first) > 0 {
			return err
		}
		first = []byte(server)
		return replaceFile(file, first)
	})
	if err == nil && string(first) == server {
		return contextName
	}
	// In doubt the suffix is the safe answer: it never confuses two clusters.
	return contextName + "-" + server[:6]
}

// Login returns a keyed hash of an address with its credentials, fit for a history.
func (d *Dir) Login(secret string) string { return d.hash("login", secret)[:16] }

func (d *Dir) join(names ...string) string { return filepath.Join(d.path, filepath.Join(names...)) }

func (d *Dir) hash(parts ...string) string {
	mac := hmac.New(sha256.New, d.key)
	for _, part := range parts {
		mac.Write(append([]byte(part), 0))
	}
	return hex.EncodeToString(mac.Sum(nil))
}

// locked runs a short change while no other command makes one.
func (d *Dir) locked(change func() error) error {
	lock := flock.New(d.join(lockFile))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock %s: %w", lockFile, err)
	}
	return errors.Join(change(), lock.Unlock())
}

func readIfExists(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// replaceFile lets readers see the old content or the new, never a part. The
// caller holds a lock that keeps other writers away. Nothing is synced, since
// a file that a power cut has emptied is simply made again.
func replaceFile(path string, data []byte) error {
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
