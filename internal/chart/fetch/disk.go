package fetch

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/internal/chart/pack"
)

const (
	archiveSuffix    = ".tgz"
	provenanceSuffix = ".prov"
	// abandonedAfter is the age at which a partial file's writer counts as dead.
	abandonedAfter = time.Hour
)

var (
	digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	cacheFile     = regexp.MustCompile(`^sha256-[0-9a-f]{64}\.(tgz|prov)(\.partial\d+)?$`)
)

// diskCache needs no lock: files appear by rename, readers check what they
// read, and a file that is gone is a miss. For the same reason it reports no errors.
type diskCache struct {
	dir   string
	limit int64
}

func (c diskCache) path(digest, suffix string) (string, bool) {
	return filepath.Join(c.dir, strings.Replace(digest, ":", "-", 1)+suffix), c.dir != "" && digestPattern.MatchString(digest)
}

func (c diskCache) read(digest, suffix string) ([]byte, bool) {
	path, ok := c.path(digest, suffix)
	if !ok {
		return nil, false
	}
	if info, err := os.Stat(path); err != nil || info.Size() > pack.MaxArchiveBytes {
		return nil, false
	}
	_ = os.Chtimes(path, time.Time{}, time.Now())
	data, err := os.ReadFile(path)
	return data, err == nil
}

func (c diskCache) write(digest, suffix string, data []byte) {
	path, ok := c.path(digest, suffix)
	if !ok || int64(len(data)) > c.limit || os.MkdirAll(c.dir, 0o700) != nil {
		return
	}
	partial, err := os.CreateTemp(c.dir, filepath.Base(path)+".partial*")
	if err != nil {
		return
	}
	_, err = partial.Write(data)
	if errors.Join(err, partial.Close()) != nil || os.Rename(partial.Name(), path) != nil {
		_ = os.Remove(partial.Name())
	}
	c.trim()
}

// trim removes the least recently used files beyond the limit, and only files of its own.
func (c diskCache) trim() {
	entries, _ := os.ReadDir(c.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		info, err := entry.Info()
		switch {
		case err != nil || !cacheFile.MatchString(entry.Name()):
		case !strings.Contains(entry.Name(), ".partial"):
			files = append(files, info)
		case time.Since(info.ModTime()) > abandonedAfter:
			_ = os.Remove(filepath.Join(c.dir, entry.Name()))
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, file := range files {
		if total += file.Size(); total > c.limit {
			_ = os.Remove(filepath.Join(c.dir, file.Name()))
		}
	}
}
