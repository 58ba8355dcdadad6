package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
)

// format is the version of the directory's layout.
const format = 1

// claim checks that the directory may be used, and only then makes it private.
func (d *Dir) claim() error {
	info, err := os.Stat(d.path)
	if err != nil {
		return err
	}
	if !ours(info) {
		return errors.New("it belongs to another user")
	}
	if _, err := d.readFormat(); err != nil {
		return err
	}
	if err := d.refuseForeign(); err != nil {
		return err
	}
	if info.Mode().Perm() == 0o700 {
		return nil
	}
	if err := d.refusePlanted(); err != nil {
		return err
	}
	return os.Chmod(d.path, 0o700)
}

// content lists the directory without what file systems put there unasked.
func (d *Dir) content() ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(d.path)
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() == "lost+found" || e.Name() == ".DS_Store"
	}), err
}

func (d *Dir) refuseForeign() error {
	entries, err := d.content()
	if err != nil || len(entries) == 0 {
		return err
	}
	// A listing may miss a file that another command has just created.
	for _, name := range []string{lockFile, formatFile} {
		if _, err := os.Lstat(d.join(name)); err == nil {
			return nil
		}
	}
	return fmt.Errorf("it is not helmflow's and not empty (it holds %q)", entries[0].Name())
}

// refusePlanted looks for what others have put into a directory that was open to them.
func (d *Dir) refusePlanted() error {
	entries, err := d.content()
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !ours(info) {
			return fmt.Errorf("it is open to other users, and %q in it belongs to one", entry.Name())
		}
	}
	return err
}

// readFormat reports whether the directory is marked with our format. It is an
// error if it is marked with any other.
func (d *Dir) readFormat() (marked bool, err error) {
	data, err := readIfExists(d.join(formatFile))
	text := strings.Trim(string(data), " \t\r\n\x00")
	if err != nil || text == "" {
		return false, err
	}
	version, err := strconv.Atoi(text)
	switch {
	case err != nil || version < format:
		return false, fmt.Errorf("%s holds %.20q, which is no known format", formatFile, text)
	case version > format:
		return false, fmt.Errorf("a newer helmflow wrote it (format %d, and this one reads %d): upgrade helmflow", version, format)
	}
	return true, nil
}

func (d *Dir) markFormat() error {
	if marked, err := d.readFormat(); marked || err != nil {
		return err
	}
	return replaceFile(d.join(formatFile), fmt.Appendln(nil, format))
}
