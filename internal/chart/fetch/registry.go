package fetch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

const (
	chartLayerType       = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	legacyChartLayerType = "application/tar+gzip"
	provenanceLayerType  = "application/vnd.cncf.helm.chart.provenance.v1.prov"
	maxManifestBytes     = 4 << 20
	maxManifests         = 64
	maxTags              = 100_000
)

// layers is what a chart's manifest points to.
type layers struct{ chart, provenance ocispec.Descriptor }

// artifact is one chart's repository in a registry.
type artifact struct {
	*remote.Repository
	key, where string
}

func (f *Fetcher) fromRegistry(ctx context.Context, c *client, target *url.URL, request Request) (*offer, error) {
	a, err := newArtifact(c, target)
	if err != nil {
		return nil, err
	}
	offered := &offer{}
	reference := a.Reference.Reference
	if reference != "" {
		offered.wanted = request.Chart.Version
	} else {
		if offered.version, err = f.chooseTag(ctx, a, request); err != nil {
			return nil, err
		}
		reference = strings.ReplaceAll(offered.version, "+", "_") // A tag cannot hold a plus.
	}
	offered.key = a.key + " " + reference
	offered.withdraw = func() { f.manifests.kept.Delete(offered.key) }

	var found layers
	err = f.manifests.search(ctx, offered.key, request.NotBefore,
		func(ctx context.Context) (layers, int, error) {
			listed, err := a.layers(ctx, reference)
			if errors.Is(err, errNotFound) {
				tags, _, _ := a.versions(ctx) // Only for the hint.
				err = tagMissing(tags, strings.ReplaceAll(reference, "_", "+"), a.where)
			}
			return listed, 0, err
		},
		func(listed layers) error {
			found = listed
			if request.Chart.Verify && listed.provenance.Size == 0 {
				return fault.Permanentf("%s has no provenance file for %s, so it cannot be verified", a.where, reference)
			}
			return nil
		})
	if err != nil {
		return nil, err
	}
	offered.digest = found.chart.Digest.String()
	offered.archive = func(ctx context.Context) ([]byte, error) {
		return a.blob(ctx, found.chart, pack.MaxArchiveBytes)
	}
	offered.provenance = func(ctx context.Context) ([]byte, error) {
		return a.blob(ctx, found.provenance, pack.MaxProvenanceBytes)
	}
	return offered, nil
}

func newArtifact(c *client, target *url.URL) (*artifact, error) {
	repository, err := remote.NewRepository(target.Host + strings.ReplaceAll(target.Path, "+", "_"))
	if err != nil {
		return nil, fault.Permanentf("%s is not a valid OCI reference: write oci://HOST/PATH in lower case, with an optional :TAG or @DIGEST", display(target))
	}
	credential := auth.Credential{Username: c.access.Username, Password: c.access.Password, AccessToken: c.access.Token}
	if c.access.Username == pack.IdentityTokenUser {
		credential = auth.Credential{RefreshToken: c.access.Password}
	}
	repository.PlainHTTP = c.access.PlainHTTP
	repository.MaxMetadataBytes = maxManifestBytes
	repository.Client = &auth.Client{Client: c.http, Cache: auth.NewCache(), Credential: auth.StaticCredential(target.Host, credential)}
	name := "oci://" + repository.Reference.Registry + "/" + repository.Reference.Repository
	return &artifact{Repository: repository, key: c.key + name, where: name}, nil
}

func (f *Fetcher) chooseTag(ctx context.Context, a *artifact, request Request) (version string, err error) {
	wanted := request.Chart.Version
	if isTag(wanted) && (isFull(wanted) || request.Deployed == nil) {
		return wanted, nil
	}
	listed := false
	err = f.tags.search(ctx, a.key, request.NotBefore, a.versions, func(tags []string) (err error) {
		listed = true
		version, err = request.chooseAmong(ctx, tags, a.where)
		return err
	})
	if isTag(wanted) && !listed {
		return wanted, nil // A registry may serve a tag, and no list.
	}
	return version, err
}

// chooseAmong picks a tag as Helm does, unless that passes over the one that is deployed.
func (r Request) chooseAmong(ctx context.Context, tags []string, where string) (string, error) {
	wanted := r.Chart.Version
	chosen, missing := wanted, error(nil)
	if !isTag(wanted) {
		chosen, missing = choose(forRanges(tags), wanted, where)
	}
	passed := passedOver(tags, wanted, chosen)
	if len(passed) == 0 || r.Deployed == nil {
		return chosen, missing
	}
	deployed, err := r.Deployed(ctx, passed)
	if err != nil || passed[deployed] != "" {
		return passed[deployed], err
	}
	return chosen, missing
}

// passedOver returns the full versions that fit wanted as a range, that Helm does not consider, and that its choice does not outrank.
// They are keyed by how a record may name them: a chart's own version may lack its tag's v.
func passedOver(tags []string, wanted, chosen string) map[string]string {
	exists := slices.Contains(tags, chosen)
	if exists && isTag(wanted) {
		return nil
	}
	passed, seen := map[string]string{}, forRanges(tags)
	for _, tag := range tags {
		if tag == chosen || !isFull(tag) || !pack.Satisfies(tag, cmp.Or(wanted, "*")) {
			continue
		}
		if exists && (semver.MustParse(tag).LessThan(semver.MustParse(chosen)) || slices.Contains(seen, tag)) {
			continue
		}
		passed[tag] = tag
		if bare := strings.TrimPrefix(tag, "v"); !slices.Contains(tags, bare) {
			passed[bare] = tag
		}
	}
	return passed
}

// isFull reports whether a version has all three numbers, with or without a v.
func isFull(version string) bool {
	_, err := semver.StrictNewVersion(strings.TrimPrefix(version, "v"))
	return err == nil
}

// isTag reports whether Helm takes a version for the tag itself, as it does with 1.2 and v1, and not for a range.
func isTag(version string) bool {
	_, err := semver.NewVersion(version)
	return err == nil
}

// forRanges returns the tags that a range may choose. For Helm those are strict versions alone. Where it would
// find none, those with a v in front will do.
func forRanges(tags []string) []string {
	for _, prefix := range []string{"", "v"} {
		strict := slices.DeleteFunc(slices.Clone(tags), func(tag string) bool {
			_, err := semver.StrictNewVersion(strings.TrimPrefix(tag, prefix))
			return err != nil
		})
		if len(strict) > 0 {
			return strict
		}
	}
	return nil
}

// versions lists the tags that are versions, and their size in memory.
func (a *artifact) versions(ctx context.Context) ([]string, int, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	var versions []string
	count := 0
	err := a.Tags(ctx, "", func(tags []string) error {
		if count += len(tags); count > maxTags {
			return errTooManyTags
		}
		for _, tag := range tags {
			if version := strings.ReplaceAll(tag, "_", "+"); isTag(version) {
				versions = append(versions, version)
			}
		}
		return nil
	})
	if errors.Is(err, errTooManyTags) {
		return nil, 0, fault.Permanentf("%s has more than the limit of %d tags: name an exact version", a.where, maxTags)
	}
	return versions, 64 * len(versions), judge(a.where, err)
}

var errTooManyTags = redact.Errorf("too many tags")

// tagMissing names the range that a user may have meant by a version such as 1.2.
func tagMissing(versions []string, tag, where string) error {
	err := versionMissing(versions, tag, where)
	if meant, none := choose(forRanges(versions), tag, where); none == nil && strings.Count(tag, ".") < 2 {
		return missingf("%w; a registry takes %s for a tag, and %s.x for a range, which has %s", err, tag, tag, meant)
	}
	return err
}

// layers finds the chart of a manifest, or of the manifests that an image index lists.
func (a *artifact) layers(ctx context.Context, reference string) (layers, error) {
	var charts []layers
	for queue, read := []string{reference}, 0; len(queue) > 0; read++ {
		if read == maxManifests {
			return layers{}, fault.Permanentf("%s at %s has more than the limit of %d manifests", a.where, reference, maxManifests)
		}
		manifest, err := a.manifest(ctx, queue[0])
		if err != nil {
			return layers{}, err
		}
		queue = queue[1:]
		for _, listed := range manifest.Manifests {
			if listed.MediaType == ocispec.MediaTypeImageManifest || listed.MediaType == ocispec.MediaTypeImageIndex {
				queue = append(queue, listed.Digest.String())
			}
		}
		var found layers
		for _, layer := range manifest.Layers {
			switch layer.MediaType {
			case chartLayerType, legacyChartLayerType:
				found.chart = layer
			case provenanceLayerType:
				found.provenance = layer
			}
		}
		known := slices.ContainsFunc(charts, func(other layers) bool { return other.chart.Digest == found.chart.Digest })
		if found.chart.Digest.Validate() == nil && !known {
			charts = append(charts, found)
		}
	}
	switch len(charts) {
	case 0:
		return layers{}, fault.Permanentf("%s at %s is not a Helm chart", a.where, reference)
	case 1:
		return charts[0], nil
	}
	return layers{}, fault.Permanentf("%s at %s lists %d charts: name one by @DIGEST", a.where, reference, len(charts))
}

// manifest is an image's, or an index.
type manifest struct{ Layers, Manifests []ocispec.Descriptor }

func (a *artifact) manifest(ctx context.Context, reference string) (found manifest, _ error) {
	descriptor, body, err := a.FetchReference(ctx, reference)
	if err != nil {
		return found, judge(a.where, err)
	}
	defer func() { _ = body.Close() }()
	data, err := readAtMost(body, maxManifestBytes, a.where)
	if err != nil {
		return found, err
	}
	if !matches(descriptor, data) {
		return found, fault.Permanentf("the manifest of %s does not have its digest %s", a.where, descriptor.Digest)
	}
	_ = json.Unmarshal(data, &found) // What does not parse has no chart.
	return found, nil
}

func matches(descriptor ocispec.Descriptor, data []byte) bool {
	return descriptor.Digest.Validate() == nil && descriptor.Digest.Algorithm().FromBytes(data) == descriptor.Digest
}

func (a *artifact) blob(ctx context.Context, layer ocispec.Descriptor, limit int64) ([]byte, error) {
	if layer.Size > limit {
		return nil, tooLarge(a.where, limit)
	}
	body, err := a.Blobs().Fetch(ctx, layer)
	if err != nil {
		return nil, judge(a.where, err)
	}
	defer func() { _ = body.Close() }()
	data, err := content.ReadAll(body, layer)
	if errors.Is(err, content.ErrMismatchedDigest) || errors.Is(err, content.ErrTrailingData) {
		return nil, fault.Permanentf("a layer of %s does not have its digest %s", a.where, layer.Digest)
	}
	if err != nil {
		return nil, outage(a.where, err)
	}
	return data, nil
}
