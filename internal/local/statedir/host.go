package statedir

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

// Namespace is the Temporal namespace of local mode.
const Namespace = "default"

// Server starts the embedded Temporal server and its Web UI. It is a function
// value so that only the main package has to link them.
type Server func(ServerConfig) (Host, error)

// ServerConfig is what a Server is given.
type ServerConfig struct {
	// Dir is a private folder that no other server uses meanwhile.
	Dir string
	// TLS demands the state directory's certificate, as a server and as a client.
	TLS *tls.Config
	// Frontend and UI listen on loopback. The Host closes them when it stops.
	Frontend, UI net.Listener
	// UIPrefix is the secret path, such as "/abc", that the Web UI lies under.
	UIPrefix string
}

// Host is a running server.
type Host interface {
	// Flush waits until all that has happened so far shows in lists of
	// workflows.
	Flush(ctx context.Context) error
	// Drain stops taking calls, and waits until the process can exit without
	// losing a reply to another command or leaving work to the next start.
	Drain(ctx context.Context) error
	// Damaged is closed once the server has found its database damaged. The next one replaces it.
	Damaged() <-chan struct{}
	// Stop returns when the server no longer uses its folder.
	Stop() error
}

// DamageNote is the file in ServerConfig.Dir that a server writes anew when it finds its database damaged, before any call fails of it.
const DamageNote = "damage.txt"

// endpoint tells other commands where the host listens.
type endpoint struct {
	Port     int    `json:"port"`
	UIPort   int    `json:"uiPort"`
	UIPrefix string `json:"uiPrefix"`
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func (d *Dir) readEndpoint() (e endpoint, err error) {
	data, err := os.ReadFile(d.join(endpointFile))
	if err == nil {
		err = json.Unmarshal(data, &e)
	}
	return e, err
}

// startHost is for the holder of the host lock. It publishes the endpoint
// first, so that whoever reaches the server also finds its current Web UI.
func (d *Dir) startHost(options ConnectOptions, tlsConfig *tls.Config) (Host, error) {
	last, _ := d.readEndpoint() // Without one, any ports will do.
	ui, err := listen(cmp.Or(options.UIPort, last.UIPort))
	if err != nil {
		return nil, err
	}
	if options.UIPort != 0 && portOf(ui) != options.UIPort {
		options.Logger.Warn("the Web UI's port is not free", "wanted", options.UIPort, "using", portOf(ui))
	}
	frontend, err := listen(last.Port)
	if err != nil {
		return nil, errors.Join(err, ui.Close())
	}
	config := ServerConfig{Dir: d.join(serverDir), TLS: tlsConfig, Frontend: frontend, UI: ui, UIPrefix: "/" + strings.ToLower(rand.Text())}
	var host Host
	if err = d.publish(config); err == nil {
		host, err = options.Server(config)
	}
	if err != nil {
		_, _ = frontend.Close(), ui.Close()
		return nil, fmt.Errorf("start the embedded Temporal server: %w", err)
	}
	return host, nil
}

func (d *Dir) publish(config ServerConfig) error {
	data, err := json.Marshal(endpoint{Port: portOf(config.Frontend), UIPort: portOf(config.UI), UIPrefix: config.UIPrefix})
	if err != nil {
		return err
	}
	return replaceFile(d.join(endpointFile), data)
}

// listen takes the port if it is free, and else any.
func listen(port int) (*net.TCPListener, error) {
	address := net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}
	if listener, err := net.ListenTCP("tcp4", &address); err == nil {
		return listener, nil
	}
	address.Port = 0
	return net.ListenTCP("tcp4", &address)
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }
