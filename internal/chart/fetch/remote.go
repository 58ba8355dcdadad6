package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/jellydator/ttlcache/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// offer is a version that a source has, not yet downloaded.
type offer struct {
	// key tells concurrent downloads apart.
	key string
	// version and digest are empty when the source does not state them.
	version, digest string
	// fileName is the archive's name in its provenance file, if not NAME-VERSION.tgz.
	fileName string
	// wanted is a version or a range that the archive's own must satisfy.
	wanted     string
	archive    func(context.Context) ([]byte, error)
	provenance func(context.Context) ([]byte, error)
	// withdraw forgets the listing that made the offer.
	withdraw func()
}

// remote returns the source archive, and the version under which the source has it.
func (f *Fetcher) remote(ctx context.Context, request Request) (*archive, string, error) {
	wanted := &request.Chart
	if wanted.Verify && len(wanted.Keyring) == 0 {
		var err error
		if wanted.Keyring, err = pack.DefaultKeyring(); err != nil {
			return nil, "", permanent(err)
		}
	}
	if found, ok := f.pinned(ctx, *wanted); ok {
		return found, wanted.Version, nil
	}
	source, err := new(pack.UserConfig).Locate(ctx, request.Chart, request.Repositories)
	if err != nil {
		return nil, "", permanent(err)
	}
	offered, found, err := f.obtain(ctx, source, request)
	if status, _ := errors.AsType[statusError](err); status.refuses() {
		var has bool
		if source.Repository.Access, has = renewed(ctx, source); has { // A helper's token may last only an hour.
			offered, found, err = f.obtain(ctx, source, request)
		}
	}
	if err != nil {
		return nil, "", err
	}
	if !pack.Satisfies(found.Version, offered.wanted) {
		return nil, "", fault.Permanentf("the reference leads to version %s, but %s is asked for", found.Version, offered.wanted)
	}
	if wanted.Verify {
		if err := f.verify(ctx, found, offered, wanted.Keyring); err != nil {
			return nil, "", err
		}
	}
	version := cmp.Or(offered.version, found.Version)
	f.proven.Set(referenceKey(*wanted, version, found.Digest), struct{}{}, ttlcache.NoTTL)
	return found, version, nil
}

func (f *Fetcher) obtain(ctx context.Context, source pack.Source, request Request) (*offer, *archive, error) {
	offered, err := f.resolve(ctx, source, request)
	if err != nil {
		return nil, nil, err
	}
	found, err := f.download(ctx, offered, request.Chart.Digest)
	return offered, found, err
}

func (f *Fetcher) resolve(ctx context.Context, source pack.Source, request Request) (*offer, error) {
	client, err := f.connect(ctx, source, request)
	switch {
	case err != nil:
		return nil, err
	case source.URL.Scheme == "oci":
		return f.fromRegistry(ctx, client, source.URL, request)
	case source.Name == "":
		return fromURL(client, source.URL), nil
	}
	return f.fromIndex(ctx, client, source, request)
}

// pinned looks for the very chart in the caches. The digest alone is not
// enough: a pin left behind when the version was raised must not win.
func (f *Fetcher) pinned(ctx context.Context, wanted api.Chart) (*archive, bool) {
	if wanted.Digest == "" || wanted.Version == "" {
		return nil, false
	}
	found, ok := f.cached(ctx, wanted.Digest)
	if !ok {
		return nil, false
	}
	seen := f.proven.Get(referenceKey(wanted, wanted.Version, wanted.Digest)) != nil
	if !seen && (found.Version != wanted.Version || !mayName(wanted.Ref, found.Name)) {
		return nil, false
	}
	return found, !wanted.Verify || f.verified(found.Digest, wanted.Keyring)
}

func mayName(ref, name string) bool {
	base, _, _ := strings.Cut(strings.ReplaceAll(path.Base(ref), "@", ":"), ":")
	return base == name || strings.HasPrefix(ref, "http://") || strings.HasPrefix(ref, "https://")
}

func referenceKey(c api.Chart, version, digest string) string {
	return fmt.Sprintf("%q %q %q %s", c.Ref, c.Repo, version, digest)
}

func (f *Fetcher) cached(ctx context.Context, digest string) (*archive, bool) {
	if found := f.archives.Get(digest); found != nil {
		return found.Value(), true
	}
	data, ok := f.disk.read(digest, archiveSuffix)
	if !ok || pack.Digest(data) != digest {
		return nil, false
	}
	found, err := f.open(ctx, digest, data)
	return found, err == nil
}

// download trusts the user's pin over the source's own statement, which is the
// way past an index with a wrong digest.
func (f *Fetcher) download(ctx context.Context, offered *offer, pinned string) (*archive, error) {
	found, err := f.downloads.share(ctx, offered.key+offered.digest, func(ctx context.Context) (*archive, error) {
		if found, ok := f.cached(ctx, offered.digest); ok {
			return found, nil
		}
		data, err := offered.archive(ctx)
		if err != nil {
			return nil, err
		}
		found, err := f.open(ctx, pack.Digest(data), data)
		if err == nil {
			f.disk.write(found.Digest, archiveSuffix, data)
		}
		return found, err
	})
	switch {
	case err != nil:
	case pinned != "":
		err = permanent(pack.CheckDigest(found.Digest, pinned))
	case offered.digest != "" && offered.digest != found.Digest:
		err = fault.Permanentf("the archive's digest is %s, but the repository lists %s: have the repository mended, or set the release's digest to the one that you trust", found.Digest, offered.digest)
	}
	if err != nil && offered.withdraw != nil && fault.Classify(err).Class != fault.ClassTransient {
		offered.withdraw()
	}
	return found, err
}

func (f *Fetcher) verify(ctx context.Context, found *archive, offered *offer, keyring []byte) error {
	provenance, err := f.provenances.share(ctx, offered.key, offered.provenance)
	if err != nil {
		return redact.Errorf("verify: %w", err)
	}
	fileName := cmp.Or(offered.fileName, found.Name+"-"+found.Version+".tgz")
	if err := pack.Verify(found.Digest, fileName, provenance, keyring); err != nil {
		return permanent(err)
	}
	f.disk.write(found.Digest, provenanceSuffix, provenance)
	f.proven.Set(found.Digest+pack.Digest(keyring), struct{}{}, ttlcache.NoTTL)
	return nil
}

// verified reports whether the caches show that the keyring vouches for digest.
func (f *Fetcher) verified(digest string, keyring []byte) bool {
	key := digest + pack.Digest(keyring)
	if f.proven.Get(key) != nil {
		return true
	}
	provenance, ok := f.disk.read(digest, provenanceSuffix)
	if !ok || pack.Verify(digest, "", provenance, keyring) != nil {
		return false
	}
	f.proven.Set(key, struct{}{}, ttlcache.NoTTL)
	return true
}
