package testcluster

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Busybox is an image that a real node can pull. It sleeps unless it is told otherwise.
const Busybox = "registry.example.com/busybox:1"

// Registry is the address that a real node pulls from, in place of registry.example.com.
func (c *Cluster) Registry() string { return c.registry.Listener.Addr().String() }

func (c *Cluster) startRegistry() error {
	c.registry = httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	const hosts = "registry.example.com"
	err := errors.Join(os.Mkdir(c.path(hosts), 0o700), c.writeFiles(map[string][]byte{
		hosts + "/hosts.toml": fmt.Appendf(nil, "server = %q\n[host.%[1]q]\n", c.registry.URL),
	}))
	if err != nil {
		return err
	}
	applets, err := exec.Command(busybox(c.tools), "--list").Output()
	if err != nil {
		return err
	}
	links := []tar.Header{{Typeflag: tar.TypeDir, Name: "tmp", Mode: 0o1777}}
	for _, applet := range strings.Fields(string(applets)) {
		if applet != "busybox" {
			links = append(links, tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox"})
		}
	}
	// The first process of a container ignores a signal that it has no handler for.
	sleeps := []string{"sh", "-c", "trap exit TERM; sleep 1000000 & wait"}
	return pushImage(c.Registry()+"/busybox:1", sleeps, map[string]string{"bin/busybox": busybox(c.tools)}, links)
}

// PushBase pushes an image that stands in for a distribution's. It has only a PATH, and the libraries that a program needs.
func PushBase(reference, program string) error {
	return pushImage(reference, []string{"/bin/sh"}, librariesOf(program), nil)
}

// PushProgram gives a real node the image registry.example.com/NAME:1, which runs a program of that name.
func (c *Cluster) PushProgram(program string) error {
	files := librariesOf(program)
	files["program"] = program
	return pushImage(c.Registry()+"/"+filepath.Base(program)+":1", []string{"/program"}, files, nil)
}

func librariesOf(program string) map[string]string {
	libraries := map[string]string{}
	linked, _ := exec.Command("ldd", program).Output() // It fails for a static program, and for none.
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(linked), -1) {
		libraries[library[1:]] = library
	}
	return libraries
}

// pushImage takes this machine's files by their paths in the image.
func pushImage(reference string, command []string, copies map[string]string, others []tar.Header) error {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	var errs []error
	for target, source := range copies {
		content, err := os.ReadFile(source)
		errs = append(errs, err, files.WriteHeader(&tar.Header{Name: target, Mode: 0o755, Size: int64(len(content))}))
		_, err = files.Write(content)
		errs = append(errs, err)
	}
	for _, header := range others {
		errs = append(errs, files.WriteHeader(&header))
	}
	target, err := name.ParseReference(reference)
	if err = errors.Join(append(errs, err, files.Close())...); err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"PATH=/usr/local/bin:/bin"}, Cmd: command},
	})
	if err == nil {
		image, err = mutate.AppendLayers(image, static.NewLayer(archive.Bytes(), types.DockerUncompressedLayer))
	}
	if err != nil {
		return err
	}
	return remote.Write(target, image)
}
