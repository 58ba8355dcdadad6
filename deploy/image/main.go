// Image builds the image of deploy/Dockerfile with no container engine. It reads that file, so the two cannot differ.
package main

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type options struct{ push, version, arch, base, binary string }

func main() {
	var o options
	flag.StringVar(&o.push, "push", "", "where the image goes, as REGISTRY/NAME:TAG; credentials are those of docker login")
	flag.StringVar(&o.version, "version", "dev", "what helmflow version prints")
	flag.StringVar(&o.arch, "arch", runtime.GOARCH, "amd64 or arm64")
	flag.StringVar(&o.base, "base", "", "an image to use in place of the Dockerfile's, such as a mirror's copy")
	flag.StringVar(&o.binary, "binary", "", "a helmflow for Linux to use in place of compiling one")
	flag.Parse()
	if err := run(context.Background(), o); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	target, err := name.ParseReference(o.push, name.StrictValidation)
	if err != nil {
		return errors.New("say where the image goes: -push REGISTRY/NAME:TAG")
	}
	text, err := os.ReadFile(dockerfile)
	if err != nil {
		return fmt.Errorf("%w; run this in the repository's root", err)
	}
	r, err := readRecipe(string(text))
	if err != nil {
		return err
	}
	if o.base != "" {
		r.base = o.base
	}
	from, err := name.ParseReference(r.base)
	if err != nil {
		return err
	}
	access := []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: o.arch})}
	base, err := remote.Image(from, access...)
	if err != nil {
		return fmt.Errorf("pull %s: %w", r.base, err)
	}
	program, err := r.program(ctx, o)
	if err != nil {
		return err
	}
	image, err := r.assemble(base, program)
	if err != nil {
		return err
	}
	if err := remote.Write(target, image, access...); err != nil {
		return fmt.Errorf("push %s: %w", o.push, err)
	}
	digest, err := image.Digest()
	fmt.Println(target.Context().Digest(digest.String()))
	return err
}

// program runs the Dockerfile's own command, with this machine's Go.
func (r recipe) program(ctx context.Context, o options) ([]byte, error) {
	if o.binary != "" {
		return os.ReadFile(o.binary)
	}
	dir, err := os.MkdirTemp("", "helmflow-image-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	output := filepath.Join(dir, "helmflow")
	build := exec.CommandContext(ctx, "sh", "-c", strings.Replace(r.compile, "-o "+r.compiled, `-o "$OUTPUT"`, 1))
	build.Env, build.Stderr = append(os.Environ(), "TARGETOS=linux", "TARGETARCH="+o.arch, "VERSION="+o.version, "OUTPUT="+output), os.Stderr
	if err := build.Run(); err != nil {
		return nil, fmt.Errorf("compile helmflow: %w", err)
	}
	return os.ReadFile(output)
}

func (r recipe) assemble(base v1.Image, program []byte) (v1.Image, error) {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	for _, c := range r.copies {
		content, mode := program, int64(0o755)
		if c.from != r.compiled {
			var err error
			if content, err = os.ReadFile(c.from); err != nil {
				return nil, err
			}
			mode = 0o644
		}
		if err := files.WriteHeader(&tar.Header{Name: strings.TrimPrefix(c.to, "/"), Mode: mode, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := files.Write(content); err != nil {
			return nil, err
		}
	}
	if err := files.Close(); err != nil {
		return nil, err
	}
	return r.configure(base, archive.Bytes())
}

func (r recipe) configure(base v1.Image, archive []byte) (v1.Image, error) {
	file, err := base.ConfigFile()
	if err != nil {
		return nil, err
	}
	// A registry may refuse a manifest that mixes Docker's media types with OCI's.
	layerType := types.DockerLayer
	if manifestType, err := base.MediaType(); err == nil && manifestType == types.OCIManifestSchema1 {
		layerType = types.OCILayer
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil },
		tarball.WithMediaType(layerType), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image, err := mutate.AppendLayers(base, layer)
	if err != nil {
		return nil, err
	}
	config := file.Config
	config.Env, config.User, config.Entrypoint, config.Cmd = slices.Concat(config.Env, r.env), r.user, r.entrypoint, nil // ENTRYPOINT drops the base's CMD.
	return mutate.Config(image, config)
}
