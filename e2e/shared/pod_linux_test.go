package shared

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// buildImage pushes the image to a registry of the test's own. Tests reach no other, so a base stands in for Alpine.
func (e *team) buildImage(binary string) (repository, digest string) {
	registry := testrepo.OCI(e.T, testrepo.Options{}).Host
	e.Check(testcluster.PushBase(registry+"/base:1", binary))

	build := exec.Command("go", "run", "./deploy/image", "-base", registry+"/base:1", "-push", registry+"/helmflow:1", "-binary", binary)
	build.Dir, build.Stderr = harness.Root(), os.Stderr
	pushed, err := build.Output()
	e.Check(err)
	repository, digest, _ = strings.Cut(strings.TrimSpace(string(pushed)), "@")
	return repository, digest
}

func (e *team) reference(image string) name.Reference {
	reference, err := name.ParseReference(image)
	e.Check(err)
	return reference
}

// unpack pulls an image, and returns its root file system and its settings.
func (e *team) unpack(reference string) (string, v1.Config) {
	image, err := remote.Image(e.reference(reference))
	e.Check(err)
	config, err := image.ConfigFile()
	e.Check(err)
	root, flat := e.T.TempDir(), mutate.Extract(image)
	defer func() { e.Check(flat.Close()) }()
	for files := tar.NewReader(flat); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return root, config.Config
		}
		e.Check(err)
		// Under bubblewrap the pod's user owns these files, as it would not in a container.
		if header.Mode>>6&0o5 != header.Mode&0o5 {
			e.T.Errorf("only root can use %s, whose mode is %o", header.Name, header.Mode)
		}
		content, err := io.ReadAll(files)
		path := filepath.Join(root, filepath.Clean("/"+header.Name))
		e.Check(errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, header.FileInfo().Mode())))
	}
}

// pod is a Deployment's container, run as a kubelet would.
type pod struct {
	*harness.Worker
	team               *team
	namespace, account string
	// mounted is the folder of the service account, and tokens counts those that it has held.
	mounted string
	tokens  int
}

func (e *team) startPod(namespace string, spec corev1.PodSpec) *pod {
	p := &pod{team: e, namespace: namespace, account: spec.ServiceAccountName, mounted: e.T.TempDir()}
	p.rotateToken()
	for _, file := range []string{"token", "ca.crt", "namespace"} {
		e.Check(os.Symlink(filepath.Join("..data", file), filepath.Join(p.mounted, file)))
	}
	container := spec.Containers[0]
	root, image := e.unpack(container.Image)
	user := []string{fmt.Sprint(*spec.SecurityContext.RunAsUser), fmt.Sprint(*spec.SecurityContext.RunAsGroup)}
	if image.User != strings.Join(user, ":") || !*container.SecurityContext.ReadOnlyRootFilesystem {
		e.T.Errorf("the image's user is %s, and the pod's %v with %+v", image.User, user, container.SecurityContext)
	}
	args := []string{"--unshare-user", "--uid", user[0], "--gid", user[1], "--cap-drop", "ALL", "--unshare-pid", "--as-pid-1", "--die-with-parent",
		"--bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--ro-bind", p.mounted, accountDir, "--chdir", "/"}
	for _, mount := range container.VolumeMounts {
		args = append(args, "--bind", e.T.TempDir(), mount.MountPath)
	}
	apiserver, err := url.Parse(e.Cluster.URL())
	e.Check(err)
	sandbox := e.With()
	sandbox.Vars = append(slices.Clone(image.Env), "KUBERNETES_SERVICE_HOST="+apiserver.Hostname(), "KUBERNETES_SERVICE_PORT="+apiserver.Port())
	for _, variable := range container.Env {
		sandbox.Vars = append(sandbox.Vars, variable.Name+"="+variable.Value)
	}
	// The pod has this machine's network, so it listens on loopback alone.
	args = slices.Concat(args, []string{"--remount-ro", "/", "--"}, image.Entrypoint, container.Args, []string{harness.Loopback})
	p.Worker = sandbox.AwaitWorker(sandbox.Spawn(nil, testtool.Path(e.T, "bwrap"), args...))
	return p
}

// rotateToken mounts a new token as the kubelet does, by replacing one link. Each is bound to a Secret, and is void once that is gone.
func (p *pod) rotateToken() (revokeOld func()) {
	e, old := p.team, fmt.Sprint("token-", p.tokens)
	p.tokens++
	core, own := e.Kube.CoreV1(), fmt.Sprint("token-", p.tokens)
	_, err := core.Secrets(p.namespace).Create(e.T.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: own}}, metav1.CreateOptions{})
	e.Check(err)
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: own}}}
	issued, err := core.ServiceAccounts(p.namespace).CreateToken(e.T.Context(), p.account, request, metav1.CreateOptions{})
	e.Check(err)
	e.Check(os.Mkdir(filepath.Join(p.mounted, ".."+own), 0o755))
	for file, content := range map[string]string{"token": issued.Status.Token, "ca.crt": string(e.Cluster.CABundle()), "namespace": p.namespace} {
		e.Check(os.WriteFile(filepath.Join(p.mounted, ".."+own, file), []byte(content), 0o644))
	}
	e.Check(os.Symlink(".."+own, filepath.Join(p.mounted, "..next")))
	token, _ := os.ReadFile(filepath.Join(p.mounted, "token")) // There is none at first.
	e.Check(os.Rename(filepath.Join(p.mounted, "..next"), filepath.Join(p.mounted, "..data")))
	return func() {
		e.Check(core.Secrets(p.namespace).Delete(e.T.Context(), old, metav1.DeleteOptions{}))
		kubeconfig, err := e.Cluster.KubeconfigFor(string(token), "old")
		e.Check(err)
		e.Eventually("the apiserver refuses the old token", func() bool { return e.Tool("kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/api").Code != 0 })
	}
}

// terminate sends SIGTERM to the container's first process.
func (p *pod) terminate() harness.Result {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", p.PID()))
	p.team.Check(err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(children)))
	p.team.Check(err)
	p.team.Check(syscall.Kill(pid, syscall.SIGTERM))
	return p.Wait()
}
