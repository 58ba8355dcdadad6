package pack

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
)

// Prepare makes a stack independent of this machine. It replaces each chart's
// Path by an Archive, names the Dependencies that it lacks, verifies local
// archives (and clears their Verify), fills in keyrings, and adds what the
// charts need from the user's Helm and Docker files to the repositories. It
// reports every broken chart, and then leaves the stack as it was.
func Prepare(ctx context.Context, stack *api.Stack) error {
	p := preparer{own: stack.Repositories, repos: slices.Clone(stack.Repositories), locals: map[string]*local{}}
	releases := slices.Clone(stack.Releases)
	var errs []error
	reported := map[string]bool{}
	for i := range releases {
		release := &releases[i]
		if release.State == api.StateIgnored || release.State == api.StateAbsent {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := p.chart(ctx, &release.Chart); err != nil && !reported[err.Error()] {
			reported[err.Error()] = true
			errs = append(errs, redact.Errorf("release %s: %w", release.ID(), err))
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	stack.Releases, stack.Repositories = releases, p.repos
	return nil
}

type preparer struct {
	user UserConfig
	// own is what the stack came with, and repos what it leaves with.
	own, repos []api.Repository
	locals     map[string]*local
}

// local is a chart of this machine, read once however many releases use it.
type local struct {
	archive   []byte
	directory bool
	// missing is by the value of UpdateDependencies.
	missing    map[bool][]Dependency
	missingErr map[bool]error
	err        error
}

func (p *preparer) chart(ctx context.Context, c *api.Chart) error {
	label, prepare := Describe(*c), p.remote
	switch {
	case c.Path != "":
		label, prepare = c.Path, p.local
	case len(c.Archive) > 0:
		label, prepare = "archive", p.local
	}
	if err := prepare(ctx, c); err != nil {
		return redact.Errorf("chart %s: %w", label, err)
	}
	return nil
}

func (p *preparer) remote(ctx context.Context, c *api.Chart) error {
	if err := fillKeyring(c); err != nil {
		return err
	}
	source, err := p.user.Locate(ctx, *c, p.own)
	if err != nil || !source.borrowed {
		return err
	}
	repo := source.Repository
	if i := slices.IndexFunc(p.repos, func(r api.Repository) bool { return r.Name == repo.Name && r.URL == repo.URL }); i >= 0 {
		p.repos[i] = repo
	} else {
		p.repos = append(p.repos, repo)
	}
	return nil
}

func (p *preparer) local(ctx context.Context, c *api.Chart) error {
	found := p.read(*c)
	if err := errors.Join(found.err, found.missingErr[c.UpdateDependencies]); err != nil {
		return err
	}
	if c.Digest != "" {
		if err := CheckDigest(Digest(found.archive), c.Digest); err != nil {
			return err
		}
	}
	if c.Verify {
		if err := verifyLocal(c, found); err != nil {
			return err
		}
	}
	var lacks []api.Dependency
	for _, dep := range found.missing[c.UpdateDependencies] {
		lacks = append(lacks, api.Dependency{Name: dep.Name})
		if err := p.remote(ctx, &dep.Chart); err != nil {
			return redact.Errorf("dependency %s: %w", dep.Name, err)
		}
	}
	if len(c.Dependencies) == 0 {
		c.Dependencies = lacks
	}
	c.Path, c.Archive, c.Verify, c.Keyring = "", found.archive, false, nil
	return nil
}

func (p *preparer) read(c api.Chart) *local {
	key := filepath.Clean(c.Path)
	if c.Path == "" {
		key = Digest(c.Archive)
	}
	if found, ok := p.locals[key]; ok {
		return found
	}
	found := &local{archive: c.Archive, missing: map[bool][]Dependency{}, missingErr: map[bool]error{}}
	p.locals[key] = found
	if c.Path != "" {
		if found.archive, found.directory, found.err = readPath(c.Path); found.err != nil {
			return found
		}
	}
	var contents *Contents
	if contents, found.err = Open(found.archive); found.err != nil {
		return found
	}
	found.err = Installable(contents.Chart.Metadata.Type)
	for _, update := range []bool{false, true} {
		found.missing[update], found.missingErr[update] = contents.Missing(update)
	}
	return found
}

func readPath(path string) (archive []byte, directory bool, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, false, err
	case info.IsDir():
		archive, err = PackDirectory(path)
	case !info.Mode().IsRegular():
		err = redact.Errorf("it is neither a directory nor a regular file")
	case info.Size() > MaxArchiveBytes:
		err = ErrArchiveTooLarge
	default:
		archive, err = os.ReadFile(path)
	}
	return archive, info.IsDir(), err
}

func verifyLocal(c *api.Chart, found *local) error {
	if found.directory || c.Path == "" {
		return redact.Errorf("only an archive with a .prov file beside it can be verified")
	}
	if err := fillKeyring(c); err != nil {
		return err
	}
	file, err := os.Open(c.Path + ".prov")
	if err != nil {
		return redact.Errorf("read the provenance file: %w", err)
	}
	provenance, err := io.ReadAll(io.LimitReader(file, MaxProvenanceBytes))
	if err := errors.Join(err, file.Close()); err != nil {
		return redact.Errorf("read the provenance file: %w", err)
	}
	return Verify(Digest(found.archive), filepath.Base(c.Path), provenance, c.Keyring)
}

func fillKeyring(c *api.Chart) (err error) {
	if c.Verify && len(c.Keyring) == 0 {
		c.Keyring, err = DefaultKeyring()
	}
	return err
}

// CheckDigest returns an error if pinned is set and is not the archive's digest.
func CheckDigest(actual, pinned string) error {
	if pinned != "" && actual != pinned {
		return redact.Errorf("the archive's digest is %s, not the pinned %s: if the change is meant, update the pin", actual, pinned)
	}
	return nil
}

// Installable returns an error for a type of chart that Helm does not install.
func Installable(chartType string) error {
	if chartType != "" && chartType != "application" {
		return redact.Errorf("%s charts are not installable", chartType)
	}
	return nil
}
