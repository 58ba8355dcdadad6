package testcluster

import (
	"bytes"
	"embed"
	"fmt"
	"os"
	"text/template"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/keyutil"
)

const (
	// systemUser is who the controllers, kwok and this package are to the apiserver.
	systemUser       = "system:testcluster"
	systemKubeconfig = "system.kubeconfig"
)

//go:embed config
var configFiles embed.FS

func (c *Cluster) writeCredentials() (err error) {
	if c.authority, err = newAuthority(); err != nil {
		return err
	}
	if c.admin, err = c.newUser("admin", c.path("kubeconfig")); err != nil {
		return err
	}
	c.Kubeconfig = c.admin.Kubeconfig
	system, err := c.newUser(systemUser, c.path(systemKubeconfig))
	if err != nil {
		return err
	}
	if c.client, err = kubernetes.NewForConfig(system.RESTConfig()); err != nil {
		return err
	}
	server, err := c.authority.issueServer()
	if err != nil {
		return err
	}
	tokenKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	return c.writeFiles(map[string][]byte{
		"ca.crt": c.authority.pem, "server.crt": server.certificate, "server.key": server.key, "tokens.key": tokenKey,
		"system.crt": system.pair.certificate, "system.key": system.pair.key,
	})
}

func (c *Cluster) writeConfig() error {
	// kwok's own templates use the usual delimiters.
	templates, err := template.New("").Delims("[[", "]]").
		Funcs(template.FuncMap{"file": readConfigFile}).ParseFS(configFiles, "config/*.yaml", "config/*.toml", "config/*.conflist")
	if err != nil {
		return err
	}
	data := struct {
		User, Kubeconfig, Node, PodLog string
		PodStates                      []string
		Dir, Tools, Pods, Busybox      string
	}{systemUser, systemKubeconfig, nodeName, c.path("pod.log"), podStates, c.dir, c.tools, realPods, Busybox}

	files := map[string][]byte{"pod.log": c.containerLog()}
	for _, file := range templates.Templates() {
		var text bytes.Buffer
		if err := file.Execute(&text, data); err != nil {
			return err
		}
		files[file.Name()] = text.Bytes()
	}
	return c.writeFiles(files)
}

func readConfigFile(name string) (string, error) {
	text, err := configFiles.ReadFile("config/" + name)
	return string(text), err
}

// containerLog is LogLines in the format that container runtimes write.
func (c *Cluster) containerLog() []byte {
	var log []byte
	for _, line := range c.LogLines() {
		log = fmt.Appendf(log, "%s stdout F %s\n", time.Now().UTC().Format(time.RFC3339Nano), line)
	}
	return log
}

func (c *Cluster) writeFiles(files map[string][]byte) error {
	for name, content := range files {
		if err := os.WriteFile(c.path(name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
